//! Plans one declared resource: create, update, replace, adopt, or nothing.

use std::borrow::Cow;

use drover_core::{
    Action, Address, FieldChange, Kind, Mark, OnChange, Origin, Record, Resource, Spec, Unfinished, diff,
    ownership::Claim, value::unknown,
};
use serde_json::Value;

use super::{
    Finding, Found, Located, Planner,
    guards::some_of,
    shown::{marked_secret, shown},
};
use crate::{
    Attributes, Declared,
    schedule::{ApplyJob, Job, Point, Strength},
};

/// One declaration with its references resolved, and what stands behind it.
pub(super) struct Subject<'a, 'b> {
    pub(super) declared: &'a Declared,
    pub(super) kind: &'a dyn Kind,
    pub(super) spec: Spec,
    pub(super) located: &'b Located<'a>,
    /// The declaration, with the secrets that its references bring in.
    pub(super) tainted: Cow<'a, Declared>,
    finding: Option<&'a Finding>,
}

impl Subject<'_, '_> {
    /// An adopted resource can do without what only a create needs, until it is gone.
    fn check_creatable(&self) -> Result<(), String> {
        let lacking = self.kind.schema().lacks_for_create(&self.spec);
        lacking.first().map_or(Ok(()), |problem| Err(format!("it has to be created, but {problem}")))
    }
}

impl<'a> Planner<'a> {
    pub(super) fn converge(&mut self, declared: &'a Declared, located: &mut Located<'a>) {
        let address = &declared.address;
        let applied = || Point::Applied(address.clone());
        if address.index().is_some() {
            self.order.order(applied(), Point::Applied(address.with_index(None)), Strength::Declared);
        }
        for needed in &declared.depends_on {
            self.order.order(Point::Applied(needed.clone()), applied(), Strength::Declared);
        }
        for used in &located.record.depends_on {
            self.order.order(applied(), Point::UsersUpdated(used.clone()), Strength::LetGo);
        }
        let Some(kind) = self.catalog.kind(&declared.provider, &declared.kind) else {
            let message = format!("no provider called `{}` offers `{}`", declared.provider, declared.kind);
            return self.refuse(address, message, "use the configuration that the manifest was read with");
        };
        let outcome = self.resolve(declared, &**kind).and_then(|spec| {
            if let Some(condition) = kind.condition() {
                return self.wait(declared, condition, spec, &located.record);
            }
            let finding = self.inquire(declared, &spec, kind.schema().is_open())?;
            let spec = finding.and_then(|finding| finding.remedied.clone()).unwrap_or(spec);
            let mut tainted = declared.tainted(|target| self.attributes.get(target));
            if kind.schema().is_open() {
                let marked = marked_secret(located, finding).filter(|name| spec.contains_key(*name));
                marked.for_each(|name| _ = tainted.to_mut().secret_fields.insert(name.clone()));
            }
            if !declared.protect && declared.protects(located.is_protected() || self.finds_protected_members(address)) {
                tainted.to_mut().protect = true;
            }
            let inherited = self.referenced.contains_key(address).then(|| tainted.clone());
            let incomparable = self.recall(declared, &spec, located);
            let subject = Subject { declared, kind: &**kind, spec, located, tainted, finding };
            self.check_unshared(&subject)?;
            let planned = match &located.found {
                Found::Nothing(remark) => self.create(subject, remark.clone()),
                Found::Resource(resource, claim) => self.existing(subject, resource, *claim, &incomparable),
                Found::Unreachable(reason) => self.unreachable(subject, reason),
                Found::Held(reason) => Err(self.passing(address, reason)),
                Found::Disowned(Resource { id, .. }) => Err(format!(
                    "{} {id} no longer carries this address's mark, or no longer fits it; add `adopt: {id}` to take it back, \
                     or remove the declaration to let it go",
                    declared.kind
                )),
                Found::Doubtful(Resource { id, name, .. }) => Err(format!(
                    "{} `{name}` ({id}) carries its mark, and is either a copy or the real one after a change elsewhere; \
                     add `adopt: {id}` if it is the real one, or run `drover release {id}` if it is a copy",
                    declared.kind
                )),
                Found::Invalid(message, help) => self.reject(address, message.clone(), help),
            };
            if let Some(tainted) = inherited {
                for attributes in
                    self.attributes.get_mut(address).into_iter().chain(self.schedule.known.get_mut(address))
                {
                    attributes.inherit_secrets(&tainted, &**kind);
                }
            }
            planned
        });
        if let Err(reason) = outcome {
            let reason = if let Found::Held(own) = &located.found { own.clone() } else { reason };
            self.hold(applied(), address, reason);
        }
    }

    /// Here and below, an error is the reason for holding the resource.
    fn resolve(&self, declared: &Declared, kind: &dyn Kind) -> Result<Spec, String> {
        if let Some(reference) =
            declared.references().find(|reference| self.stuck.contains(&reference.target))
        {
            return Err(format!("it refers to `{}`, which is held", reference.target));
        }
        declared
            .resolve_within(&self.expansion, kind, |target| self.attributes.get(target))
            .map_err(|problems| problems.iter().map(ToString::to_string).collect::<Vec<_>>().join(". "))
    }

    /// Takes from the mark what a resource was made from, if this store did not see that. Returns the fields that
    /// cannot be compared.
    fn recall(&self, declared: &Declared, spec: &Spec, located: &mut Located<'a>) -> Vec<String> {
        let marker = self.catalog.marker(&located.record.provider, &located.record.kind);
        let (Found::Resource(resource, _), Some(marker), Origin::Recovered) =
            (&located.found, marker, located.record.baseline.origin)
        else {
            return Vec::new();
        };
        let mut incomparable = marker.recall(located.record.to_mut(), spec, resource);
        incomparable.retain(|field| !declared.ignore_changes.contains(field));
        if self.options.take_over {
            let believed =
                incomparable.iter().filter_map(|field| Some((field.clone(), spec.get(field)?.clone())));
            located.record.to_mut().baseline.spec.extend(believed);
        }
        incomparable
    }

    /// Whether a change to `declared` can go ahead.
    pub(super) fn check_feasible(&self, declared: &Declared) -> Result<(), String> {
        if let Some(objection) = self.objections.get(&declared.address) {
            return Err(objection.clone());
        }
        match declared.depends_on.iter().find(|needed| self.stuck.contains(needed)) {
            Some(needed) => Err(format!("it depends on `{needed}`, which is held")),
            None => Ok(()),
        }
    }

    /// Not being able to check a resource holds nothing up, unless its declaration has changed.
    fn unreachable(&mut self, subject: Subject<'a, '_>, reason: &str) -> Result<(), String> {
        let Subject { declared, kind, spec, located, tainted, .. } = subject;
        let mut record = Record::clone(&located.record);
        tainted.stamp(kind, &mut record, spec.clone());
        let (Some(id), true) = (&record.id, located.stored == Some(&record) && record.unfinished.is_none())
        else {
            return Err(self.passing(&declared.address, reason));
        };
        self.notice(&declared.address, format!("not checked: {reason}"));
        self.publish(&declared.address, true, || Attributes::of(spec, &Resource::new(id, "", "")));
        Ok(())
    }

    fn create(&mut self, subject: Subject<'a, '_>, remark: Option<String>) -> Result<(), String> {
        if self
            .mandate
            .is_some_and(|mandate| !mandate.may_create(&subject.declared.address, subject.located.stored))
        {
            return Err("it would have to be created, which nobody has approved; apply to do that".to_owned());
        }
        self.check_feasible(subject.declared)?;
        subject.check_creatable()?;
        self.check_members(&subject)?;
        if subject.kind.schema().is_open() {
            self.propose(&subject.spec, subject.finding, None)?;
            let Declared { address, provider, kind, .. } = subject.declared;
            let cleared = Point::Cleared(provider.clone(), kind.clone());
            self.order.order(cleared, Point::Applied(address.clone()), Strength::Tidy);
        }
        self.reserve_unique_values(&subject, None)?;
        if subject.located.stored.is_none() {
            self.check_no_namesake(subject.declared, subject.kind, &subject.spec)?;
        }
        let record = subject.located.begin(Action::Create);
        let fields = subject
            .spec
            .iter()
            .map(|(name, value)| FieldChange::new(name.as_str(), Value::Null, value.clone()));
        let protect = subject.tainted.protect.then(|| FieldChange::new("protect", Value::Null, true));
        let fields = shown(fields.chain(protect).collect(), &subject);
        let change = self.announce(&record, Action::Create, None);
        (change.fields, change.reason) = (fields, remark);
        self.note_members(&subject);
        self.apply(&subject, Action::Create, record, None);
        self.publish(&subject.declared.address, false, || Attributes::unborn(subject.spec));
        Ok(())
    }

    fn existing(
        &mut self,
        subject: Subject<'a, '_>,
        resource: &'a Resource,
        claim: Claim,
        incomparable: &[String],
    ) -> Result<(), String> {
        let Subject { declared, kind, located, .. } = subject;
        let (address, record) = (&declared.address, &located.record);
        if self.is_out_of_bounds(address) {
            self.publish(address, true, || Attributes::of(subject.spec, resource));
            return Ok(());
        }
        if claim != Claim::Recorded
            && self.mandate.is_some_and(|mandate| !mandate.knows(address, &resource.id))
        {
            return Err(format!(
                "{} {} would be adopted, which nobody has approved; apply to do that",
                record.kind, resource.id
            ));
        }
        self.check_unrivalled(located, resource)?;
        let finds_members = self.check_members(&subject)?;
        let place =
            [("provider", &record.provider, &declared.provider), ("kind", &record.kind, &declared.kind)];
        let moves = place.into_iter().filter(|(_, old, new)| old != new).map(|(key, old, new)| {
            let mut change = FieldChange::new(key, old.as_str(), new.as_str());
            change.forces_replacement = true;
            change
        });
        let mut changes: Vec<FieldChange> = moves.collect();
        if changes.is_empty() {
            changes = diff(kind, &subject.spec, &record.baseline, &declared.ignore_changes, resource);
            if kind.schema().is_open() && !changes.is_empty() {
                self.propose(&subject.spec, subject.finding, Some((resource, &mut changes)))?;
            }
        } else if kind.schema().is_open() {
            self.propose(&subject.spec, subject.finding, None)?;
        }
        for (name, _) in subject.spec.iter().filter(|(name, value)| {
            let unreadable =
                kind.schema().field(name).is_some_and(|field| field.on_change == OnChange::Birth)
                    && !resource.spec.contains_key(*name);
            let edited = claim == Claim::Recorded && record.baseline.spec.get(*name) != Some(value);
            unreadable
                && edited
                && !declared.ignore_changes.contains(name)
                && record.baseline.origin != Origin::Created
        }) {
            if !changes.iter().any(|change| change.path.field() == name) {
                self.notice(
                    address,
                    format!("`{name}` applies only at creation, so declaring it changes nothing here"),
                );
            }
        }
        for warning in &resource.warnings {
            self.notice(address, warning.clone());
        }
        let protected = resource.mark.as_ref().is_some_and(Mark::protect);
        if changes.is_empty()
            && claim == Claim::Recorded
            && record.unfinished.is_none()
            && resource.incomplete.is_none()
            && self.forgotten_update(&subject, resource).is_none()
            && located.former.is_none()
            && !finds_members
            && protected == subject.tainted.protect
        {
            let mut fresh = Record::clone(record);
            subject.tainted.stamp(kind, &mut fresh, subject.spec.clone());
            self.remark(&fresh, resource);
            if located.stored != Some(&fresh) {
                self.schedule.remember.push(fresh);
            }
            self.publish(address, true, || Attributes::of(subject.spec, resource));
            return Ok(());
        }

        if let Some(effect) = self.effect(&subject, resource, &changes, incomparable) {
            self.check_take_over(located, resource, claim, &effect)?;
        }
        self.check_feasible(declared)?;
        self.reserve_unique_values(&subject, Some(resource))?;
        // A replacement would make the other changes moot, but one that is refused never earns it.
        let forcing = changes
            .iter()
            .find(|change| change.forces_replacement && kind.refuse_change(change, resource).is_none());
        if let Some(forcing) = forcing {
            self.check_deletable(record, resource, &format!("replaced because `{}` changed", forcing.path))?;
            subject.check_creatable()?;
            self.replace(subject, resource, changes);
            return Ok(());
        }
        for cause in changes.iter().filter_map(|change| kind.refuse_change(change, resource)) {
            self.reject(address, format!("`{address}`: {cause}"), "")?;
        }
        if let Some(loss) = kind.loses_data(&changes)
            && self.mandate.is_some_and(|mandate| !mandate.may_lose_data(address))
        {
            return Err(format!("{loss}, which nobody has approved; apply to do that"));
        }
        if let Some(caution) = kind.caution(&changes) {
            self.notice(address, caution);
        }
        self.update(subject, resource, claim, changes);
        Ok(())
    }

    /// The rest of an update that was cut off after the backup was made from which this store comes.
    fn forgotten_update(&self, subject: &Subject<'a, '_>, resource: &Resource) -> Option<String> {
        let may_have_forgotten = self.world.notes.is_restored && self.mandate.is_none();
        if may_have_forgotten { subject.kind.unfinished_update(&subject.spec, resource) } else { None }
    }

    fn is_cut_off_create(&self, subject: &Subject<'a, '_>, resource: &Resource) -> bool {
        let marker = self.catalog.marker(&subject.declared.provider, &subject.declared.kind);
        marker.is_some_and(|marker| {
            marker.is_cut_off_create(&subject.spec, &subject.tainted.secret_fields, resource)
        })
    }

    /// What applying would do to `resource` besides writing its mark, in words that complete "it would".
    fn effect(
        &self,
        subject: &Subject<'a, '_>,
        resource: &Resource,
        changes: &[FieldChange],
        incomparable: &[String],
    ) -> Option<String> {
        let is_unchanged = changes.is_empty() || subject.finding.is_some_and(Finding::is_unchanged);
        if let Some(forcing) = changes.iter().find(|change| change.forces_replacement) {
            Some(format!("be replaced, since its `{}` differs", forcing.path))
        } else if resource.mark.as_ref().is_some_and(Mark::protect) && !subject.tainted.protect {
            Some("lose its protection".to_owned())
        } else if subject.located.grant().is_some()
            && self.succeeds_adoptee(&subject.located.record, resource)
        {
            Some("take the place of the one that had this ID".to_owned())
        } else if !is_unchanged && !self.is_cut_off_create(subject, resource) {
            let paths: Vec<String> = changes.iter().map(|change| format!("`{}`", change.path)).collect();
            Some(format!("be changed in {}", some_of(&paths)))
        } else if let Some(rest) = subject.kind.unfinished_update(&subject.spec, resource)
            && !self.is_cut_off_create(subject, resource)
        {
            Some(format!("be updated ({rest})"))
        } else {
            let field = incomparable.first()?;
            Some(format!(
                "be taken to have the declared `{field}`, which only the token that made it can check"
            ))
        }
    }

    fn update(
        &mut self,
        subject: Subject<'a, '_>,
        resource: &Resource,
        claim: Claim,
        changes: Vec<FieldChange>,
    ) {
        let Subject { declared, kind, located, .. } = subject;
        let (address, record) = (&declared.address, &located.record);
        let action = if claim == Claim::Recorded { Action::Update } else { Action::Adopt };
        let protected = resource.mark.as_ref().is_some_and(Mark::protect);
        let protect = subject.tainted.protect;
        let mut fields = changes.clone();
        fields.extend((protected != protect).then(|| FieldChange::new("protect", protected, protect)));
        let reason = match (&record.unfinished, &located.former, claim) {
            (_, Some(former), _) => Some(format!("moved from `{former}`")),
            (Some(Unfinished { action, .. }), ..) => Some(format!("an earlier {action} did not finish")),
            (_, _, Claim::Marked) => Some("it carries this address's mark".to_owned()),
            _ => resource.incomplete.clone().or_else(|| self.forgotten_update(&subject, resource)),
        };
        let fields = shown(fields, &subject);
        if claim == Claim::Granted {
            self.note_adoptee(record, resource);
        }
        let loss = kind.loses_data(&changes);
        let change = self.announce(record, action, Some(resource));
        change.fields = fields;
        change.destroys_data = loss.is_some();
        change.reason = loss.or(reason);
        self.note_members(&subject);

        self.publish(address, false, || {
            let mut attributes = Attributes::of(subject.spec.clone(), resource);
            if kind.schema().is_open() && (!changes.is_empty() || resource.incomplete.is_some()) {
                return attributes.foretold(subject.finding.and_then(Finding::outputs));
            }
            let moving = |output: &&drover_core::Field| {
                changes.iter().any(|change| output.follows(change.path.field()))
            };
            let unsettled = |output: &&drover_core::Field| {
                moving(output)
                    || (record.unfinished.is_some() && !resource.outputs.contains_key(&output.name))
            };
            for output in kind.schema().outputs.iter().filter(unsettled) {
                attributes.seen.insert(output.name.clone(), unknown());
            }
            attributes
        });
        // What goes may stand in the way of this change, as a server does of removing its subnet.
        for own in [address.clone(), address.with_index(None)].into_iter().filter(|_| !changes.is_empty()) {
            self.order.order(Point::UsersDeleted(own), Point::Applied(address.clone()), Strength::Tidy);
        }
        // What an interrupted run set going may still be changing the resource.
        let in_motion = if located.is_unrecorded && !self.options.take_over {
            self.is_cut_off_create(&subject, resource)
        } else {
            record.unfinished.is_some() || resource.busy.is_some() || claim == Claim::Marked
        };
        self.apply(&subject, action, located.begin(action), (!in_motion).then_some(changes));
    }

    fn replace(&mut self, subject: Subject<'a, '_>, resource: &Resource, changes: Vec<FieldChange>) {
        let Subject { declared, located, .. } = subject;
        let address = &declared.address;
        let fields = shown(changes, &subject);
        self.announce(&located.record, Action::Replace, Some(resource)).fields = fields;

        let successor = self.order.index(Point::Applied(address.clone()));
        self.delete(located, Some(successor));
        self.order.order(
            Point::Deleted(address.clone()),
            Point::Applied(address.clone()),
            Strength::Declared,
        );
        for needed in &declared.depends_on {
            self.order.order(
                Point::Applied(needed.clone()),
                Point::Deleted(address.clone()),
                Strength::Cautious,
            );
        }
        let stack = located.record.stack.clone();
        let mut record =
            Record::new(stack, address.clone(), declared.provider.clone(), declared.kind.clone());
        record.unfinished = Some(Unfinished::new(Action::Replace, None, located.twins.clone()));
        self.apply(&subject, Action::Replace, record, None);
        self.publish(address, false, || Attributes::unborn(subject.spec));
    }

    fn apply(
        &mut self,
        subject: &Subject<'a, '_>,
        action: Action,
        record: Record,
        approved: Option<Vec<FieldChange>>,
    ) {
        let Subject { declared, kind, located, .. } = *subject;
        let used = self.referenced.get(&declared.address);
        let is_output = |name: &&&str| kind.schema().output(name).is_some();
        let needed_outputs =
            used.into_iter().flatten().filter(is_output).map(|name| (*name).to_owned()).collect();
        let referenced = used.is_some();
        let mut masked = declared.clone();
        masked.protect = subject.tainted.protect;
        masked.secret_fields.clone_from(&subject.tainted.secret_fields);
        let job = ApplyJob {
            action,
            declared: masked,
            record,
            vacates: located.vacates(),
            approved,
            grant: if action == Action::Replace { None } else { located.grant() },
            needed_outputs,
            referenced,
            keeps_data: self.changes.last().is_some_and(|change| !change.destroys_data),
            remedies: subject.finding.map(Finding::remedies).unwrap_or_default(),
        };
        self.order.put(Point::Applied(declared.address.clone()), Job::Apply(Box::new(job)));
    }

    /// Offers a resource's attributes to those that refer to it. Settled ones hold at apply time too.
    pub(super) fn publish(
        &mut self,
        address: &Address,
        settled: bool,
        attributes: impl FnOnce() -> Attributes,
    ) {
        if self.referenced.contains_key(address) {
            let attributes = attributes();
            self.schedule.known.extend(settled.then(|| (address.clone(), attributes.clone())));
            self.attributes.insert(address.clone(), attributes);
        }
    }
}
