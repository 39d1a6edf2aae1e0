//! What an operation is after: a resource as declared, none, or one with no mark.

use std::{borrow::Cow, sync::Arc, time::Duration};

use drover_core::{
    Action, Baseline, Kind, Lookup, Mark, Next, Proposal, ProviderError, Resource, Spec, Update, diff,
    value::is_known,
};
use drover_plan::{ApplyJob, Attributes, Declared, DeleteJob, Job};
use tokio::time::Instant;

use super::{
    operation::{Operation, Stop},
    premise::{Title, beyond, shielded},
    rivals::Created,
};
use crate::EventKind;

/// How long to wait for an output that another resource uses, such as the address of a VM that has yet to boot.
const OUTPUT_WAIT: Duration = Duration::from_secs(300);

/// The outer error ends the operation. The inner one is a provider's, and may pass.
type Decision = Result<Result<Next, ProviderError>, Stop>;

pub(super) trait Goal {
    /// What to do about `current`, which is ours and not busy, or about there being none.
    async fn next(&mut self, operation: &mut Operation<'_>, current: Option<&Resource>) -> Decision;
}

fn stale(reason: String) -> Stop {
    Stop::Failed(format!("{reason}; plan again"))
}

struct AsDeclared<'a> {
    job: &'a ApplyJob,
    /// The job's declaration, with the secrets that its references bring in.
    declared: Cow<'a, Declared>,
    spec: Spec,
    settled: Option<Instant>,
}

impl AsDeclared<'_> {
    fn update(&self, operation: &Operation<'_>, resource: &Resource) -> Update {
        let (state, declared) = (&*operation.state, &self.job.declared);
        // At birth everything is set, also what is ignored from then on.
        let ignored = if state.created { &[][..] } else { declared.ignore_changes() };
        let changes = diff(&**operation.kind, &self.spec, &state.record.baseline, ignored, resource);
        let protect = declared.protects(resource.mark.as_ref().is_some_and(Mark::protect));
        let mark = match operation.title {
            Title::Borrowed => resource.mark.clone(),
            _ => Some(operation.marker().wanted(&state.record, protect, resource, &changes)),
        };
        let mut update = Update::new(self.spec.clone(), mark, resource.clone(), changes);
        update.completed = state.completed.iter().map(|(name, at)| (name.clone(), at.elapsed())).collect();
        update
    }

    async fn create(&self, operation: &mut Operation<'_>) -> Decision {
        let (marker, state) = (operation.marker(), &mut *operation.state);
        if !state.created && (self.job.approved.is_some() || self.job.grant.is_some()) {
            return Err(stale("it is gone".to_owned()));
        }
        // Another would have another ID and other addresses, so whether to make one is its controller's decision.
        if operation.run.log.errand.is_some() && self.job.action == Action::Update {
            return Err(Stop::Failed("it is gone".to_owned()));
        }
        // An earlier attempt may still arrive, and has to be known by its birth.
        if state.record.id.is_some() && !state.created {
            state.record.unbind();
        }
        state.record.id = None;
        state.record.fingerprint.clear();
        state.record.note_seen_with(marker.credentials);
        marker.conceive(&mut state.record, fastrand::u64(..));
        state.created = true;
        state.verified = true;
        state.record.baseline = Baseline::born(Spec::new());
        self.declared.stamp(&**operation.kind, &mut state.record, self.spec.clone());
        let (mark, claim) = (marker.at_create(&state.record), state.claim.clone());
        let step = operation.provider.query(|| {
            let (kind, spec, mark, claim) =
                (operation.kind.clone(), self.spec.clone(), mark.clone(), claim.clone());
            async move { kind.create(&spec, &mark, claim.as_deref()).await }
        });
        Ok(operation.unless_cancelled(step).await?.map(Next::Send))
    }
}

impl Goal for AsDeclared<'_> {
    async fn next(&mut self, operation: &mut Operation<'_>, current: Option<&Resource>) -> Decision {
        let Some(resource) = current else { return self.create(operation).await };
        // The mark says which fields are secret, so the record has to know that first.
        operation.state.record.secret_fields.extend(self.declared.secret().fields.iter().cloned());
        let update = self.update(operation, resource);
        let approved = self.job.approved.as_deref().filter(|_| !operation.state.verified);
        if let Some(reason) = beyond(&update.changes, approved) {
            return Err(stale(reason));
        }
        if let Some(refusal) =
            update.changes.iter().find_map(|change| operation.kind.refuse_change(change, resource))
        {
            return Err(Stop::Failed(refusal));
        }
        if self.job.keeps_data
            && let Some(loss) = operation.kind.loses_data(&update.changes)
        {
            return Err(stale(format!("{loss}, which the plan did not show")));
        }
        operation.state.verified = true;
        self.declared.stamp_intent(&**operation.kind, &mut operation.state.record, &self.spec);

        let next = operation.next_update(&update).await?;
        if !matches!(next, Ok(Next::Done)) {
            return Ok(next);
        }
        let left = update.changes.first().map(|change| change.path.to_string());
        if let Some(left) = left.or(update.mark_differs().then(|| "the ownership mark".to_owned())) {
            return Err(Stop::Failed(format!(
                "`{left}` still differs, and the provider has no step that changes it"
            )));
        }
        let missing = self.job.needed_outputs.iter().find(|output| !resource.outputs.contains_key(*output));
        Ok(Ok(
            match missing.filter(|_| self.settled.get_or_insert_with(Instant::now).elapsed() < OUTPUT_WAIT) {
                Some(output) => Next::Wait(format!("it has no `{output}` yet")),
                None => Next::Done,
            },
        ))
    }
}

struct Gone;

impl Goal for Gone {
    async fn next(&mut self, operation: &mut Operation<'_>, current: Option<&Resource>) -> Decision {
        let Some(resource) = current else { return Ok(Ok(Next::Done)) };
        // A member's mark carries the protection of its pool, which itself stays free to shrink and to roll.
        let is_pools_own =
            operation.run.log.errand.as_ref().is_some_and(|address| address.member().is_some());
        let shield = if is_pools_own { None } else { shielded(resource) };
        if let Some(reason) = shield.or_else(|| operation.kind.refuse_delete(resource)) {
            return Err(stale(reason));
        }
        let next = operation.provider.query(|| {
            let (kind, resource) = (operation.kind.clone(), resource.clone());
            async move { kind.delete(&resource).await }
        });
        match operation.unless_cancelled(next).await? {
            Ok(Next::Done) => Err(Stop::Failed(
                "it is still there, and the provider has no step that deletes it".to_owned(),
            )),
            next => Ok(next),
        }
    }
}

struct Unmarked;

impl Goal for Unmarked {
    async fn next(&mut self, operation: &mut Operation<'_>, current: Option<&Resource>) -> Decision {
        let Some(resource) = current else { return Ok(Ok(Next::Done)) };
        let update = Update::new(Spec::new(), None, resource.clone(), Vec::new());
        match operation.next_update(&update).await? {
            Ok(Next::Done) => Err(Stop::Failed("the provider has no step that removes its mark".to_owned())),
            next => Ok(next),
        }
    }
}

/// The mark is up to date, and all else is as it was.
struct Remarked;

impl Goal for Remarked {
    async fn next(&mut self, operation: &mut Operation<'_>, current: Option<&Resource>) -> Decision {
        let Some((resource, mark)) = current.and_then(|resource| Some((resource, resource.mark.as_ref()?)))
        else {
            return Ok(Ok(Next::Done));
        };
        let record = &operation.state.record;
        let protect = if record.address.member().is_some() { record.protect } else { mark.protect() };
        let wanted = operation.marker().wanted(record, protect, resource, &[]);
        if wanted == *mark {
            return Ok(Ok(Next::Done));
        }
        operation.next_update(&Update::new(Spec::new(), Some(wanted), resource.clone(), Vec::new())).await
    }
}

impl<'a> Operation<'a> {
    async fn next_update(&self, update: &Update) -> Decision {
        let next = self.provider.query(|| {
            let (kind, update) = (self.kind.clone(), update.clone());
            async move { kind.update(&update).await }
        });
        self.unless_cancelled(next).await
    }

    /// `declared`'s real values, as the policies mend them and unless they deny them. A controller's errand is
    /// judged as it is, and what only the config names is not the policies' business.
    async fn screened(&self, declared: &Declared, kind: &Arc<dyn Kind>) -> Result<Spec, Stop> {
        let (run, spec) = (self.run, self.run.resolve(declared, &**kind).map_err(Stop::Failed)?);
        if run.services.policies.is_empty() || matches!(self.title, Title::Borrowed) {
            return Ok(spec);
        }
        let finding = self
            .unless_cancelled(run.services.examine(
                &run.stack,
                declared,
                &**kind,
                &spec,
                run.log.errand.is_none(),
            ))
            .await?;
        if !finding.denials.is_empty() {
            return Err(Stop::Failed(format!("it is denied: {}", finding.denials.join("; "))));
        }
        Ok(finding.remedied.unwrap_or(spec))
    }

    pub(super) async fn remark(&mut self) -> Result<(), Stop> {
        self.title = Title::Remark;
        self.converge(&mut Remarked).await?;
        self.succeed(true).await
    }

    pub(super) async fn release(&mut self, job: &'a DeleteJob) -> Result<(), Stop> {
        self.title = Title::of_delete(job);
        self.announce();
        self.converge(&mut Unmarked).await?;
        self.succeed(false).await
    }

    pub(super) async fn apply(&mut self, job: &'a ApplyJob) -> Result<(), Stop> {
        self.title = Title::of_apply(job);
        self.announce();
        let spec = self.screened(&job.declared, self.kind).await?;
        if !spec.values().all(is_known) {
            return Err(stale("something that it refers to was not applied".to_owned()));
        }
        let declared = self.run.tainted(&job.declared);
        let mut goal = AsDeclared { job, declared, spec, settled: None };
        let resource = match self.converge(&mut goal).await {
            Ok(resource) => resource.ok_or_else(|| stale("it is gone".to_owned()))?,
            Err(Stop::Failed(reason)) => {
                self.restore(&goal).await;
                return Err(Stop::Failed(reason));
            }
            Err(stop) => return Err(stop),
        };
        for message in &resource.warnings {
            self.emit(EventKind::Warning { message: self.run.services.bus.scrub(message) });
        }
        if job.referenced {
            let mut attributes = Attributes::of(goal.spec.clone(), &resource);
            attributes.inherit_secrets(&goal.declared, &**self.kind);
            self.run.attributes.borrow_mut().insert(job.declared.address.clone(), attributes);
        }
        let is_unique = !self.kind.unique_values(&goal.spec).is_empty() || self.kind.schema().is_open();
        goal.declared.stamp(&**self.kind, &mut self.state.record, goal.spec);
        let twins =
            self.state.record.unfinished.take().map(|unfinished| unfinished.twins).unwrap_or_default();
        if self.state.created && !is_unique {
            let created =
                Created { record: self.state.record.clone(), twins, unanswered: self.state.unanswered };
            self.run.created.borrow_mut().push(created);
        }
        self.succeed(true).await
    }

    /// After a failure: learns whether there is a resource at all, and lets its kind undo what it
    /// did only as a means. The failure stands whatever comes of this.
    async fn restore(&mut self, goal: &AsDeclared<'_>) {
        if self.state.record.id.is_none() || self.state.record.open_step().is_some() || !self.state.verified {
            return;
        }
        match self.glance().await {
            Some(Some(resource)) => {
                if let Some(step) = self.kind.restore(&goal.update(self, &resource)) {
                    drop(self.send(&step).await);
                }
            }
            Some(None) if self.state.created => self.state.record.id = None,
            _ => {}
        }
    }

    pub(super) async fn delete(&mut self, job: &'a DeleteJob) -> Result<(), Stop> {
        self.title = Title::of_delete(job);
        if let Some((index, Job::Apply(successor))) =
            job.successor.map(|index| (index, &self.run.schedule.jobs[index]))
            && !self.state.verified
            && !self.needs_replacing(successor).await?
        {
            self.run.spared.borrow_mut().insert(index, self.state.record.clone());
            return Ok(());
        }
        self.state.verified = true;
        self.announce();
        self.converge(&mut Gone).await?;
        if let Some(id) = &self.state.record.id
            && !self.state.has_successor
        {
            self.report_seen(id, Lookup::Gone);
        }
        // Between the halves of a replacement, the record remembers which copies are not the new one.
        let record = &mut self.state.record;
        let twins = record
            .unfinished
            .as_ref()
            .is_some_and(|left| left.action == Action::Replace && !left.twins.is_empty());
        if twins {
            record.unbind();
        }
        self.succeed(twins).await
    }

    /// Whether the resource, as it is now and with the values that are known now, still has to be
    /// replaced. Fails if its successor could not be created, while there is still time to keep it.
    async fn needs_replacing(&mut self, successor: &ApplyJob) -> Result<bool, Stop> {
        let (provider, kind) = self.run.provider(&successor.record).map_err(Stop::Failed)?;
        let spec = self.screened(&successor.declared, kind).await?;
        let Some(resource) = self.look(false).await? else { return Ok(true) };
        self.marker().recall(&mut self.state.record, &spec, &resource);
        let record = &self.state.record;
        let stays = (&record.provider, &record.kind) == (&successor.record.provider, &successor.record.kind);
        let ignored = successor.declared.ignore_changes();
        let changes = stays.then(|| diff(&**kind, &spec, &record.baseline, ignored, &resource));
        let mut forced = changes.iter().flatten().any(|change| change.forces_replacement);
        if kind.schema().is_open() && changes.as_ref().is_none_or(|changes| !changes.is_empty()) {
            let mut proposal = Proposal::new(spec.clone());
            if let Some(changes) = changes {
                proposal.spec = Update::new(Spec::new(), None, resource.clone(), changes).wanted();
                proposal.changed = Some(resource.clone());
            }
            let told = self
                .unless_cancelled(crate::scrutiny::forecast(provider, kind, record.mark(), proposal))
                .await?;
            forced =
                !told.map_err(|error| Stop::Failed(format!("kept as it is: {error}")))?.replaces.is_empty();
        }
        if stays && !forced {
            return Ok(false);
        }
        let mut proposal = Proposal::new(spec);
        proposal.replaced = Some(resource.id);
        loop {
            let vetted = provider.query(|| {
                let (kind, proposal) = (kind.clone(), proposal.clone());
                async move { kind.vet(&proposal).await }
            });
            match self.unless_cancelled(vetted).await? {
                Ok(()) => return Ok(true),
                Err(error) => {
                    self.bear("kept as it is, since its replacement could not be created", &error).await?
                }
            }
        }
    }
}
