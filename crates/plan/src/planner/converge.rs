//! Plans one declared resource: create, update, replace, adopt, or nothing.

use std::{borrow::Cow, collections::BTreeSet};

use drover_core::{
    Action, Address, FieldChange, Kind, Mark, OnChange, Origin, Record, Resource, SecretFields, Spec,
    Unfinished, diff,
    value::{is_unknown, unknown},
};
use serde_json::Value;

use super::{Claim, Finding, Found, Listing, Located, Planner};
use crate::{
    Attributes, Change, Declared,
    schedule::{ApplyJob, Grant, Job, Point, Strength},
};

/// One declaration with its references resolved, and what stands behind it.
struct Subject<'a, 'b> {
    declared: &'a Declared,
    kind: &'a dyn Kind,
    spec: Spec,
    located: &'b Located<'a>,
    /// The declaration, with the secrets that its references bring in.
    tainted: Cow<'a, Declared>,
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
    pub(super) fn converge(&mut self, declared: &'a Declared, located: &Located<'a>) {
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
            let inherited = self.referenced.contains_key(address).then(|| tainted.clone());
            let subject = Subject { declared, kind: &**kind, spec, located, tainted, finding };
            self.check_unshared(&subject)?;
            let planned = match &located.found {
                Found::Nothing(remark) => self.create(subject, remark.clone()),
                Found::Resource(resource, claim) => self.existing(subject, resource, *claim),
                Found::Unreachable(reason) => self.unreachable(subject, reason),
                Found::Held(reason) => Err(self.passing(address, reason)),
                Found::Disowned(Resource { id, .. }) => Err(format!(
                    "{} {id} no longer carries this address's mark; add `adopt: {id}` to take it back, \
                     or remove the declaration to let it go",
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
        if subject.kind.schema().is_open() {
            self.propose(&subject.spec, subject.finding, None)?;
            let Declared { address, provider, kind, .. } = subject.declared;
            let cleared = Point::Cleared(provider.clone(), kind.clone());
            self.order.order(cleared, Point::Applied(address.clone()), Strength::Tidy);
        }
        self.reserve_unique_values(&subject, None)?;
        let record = subject.located.begin(Action::Create);
        let fields = subject
            .spec
            .iter()
            .map(|(name, value)| FieldChange::new(name.as_str(), Value::Null, value.clone()));
        let protect = subject.declared.protect.then(|| FieldChange::new("protect", Value::Null, true));
        let fields = shown(fields.chain(protect).collect(), &subject);
        let change = self.announce(&record, Action::Create, None);
        (change.fields, change.reason) = (fields, remark);
        self.note_sacrifices(&subject);
        self.apply(&subject, Action::Create, record, None, None);
        self.publish(&subject.declared.address, false, || Attributes::unborn(subject.spec));
        Ok(())
    }

    fn existing(
        &mut self,
        subject: Subject<'a, '_>,
        resource: &'a Resource,
        claim: Claim,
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
        let mark = Mark::new(&record.stack, address, declared.protect);
        if changes.is_empty()
            && claim == Claim::Recorded
            && record.unfinished.is_none()
            && resource.incomplete.is_none()
            && located.former.is_none()
            && resource.mark.as_ref() == Some(&mark)
        {
            let mut fresh = Record::clone(record);
            subject.tainted.stamp(kind, &mut fresh, subject.spec.clone());
            if located.stored != Some(&fresh) {
                self.schedule.remember.push(fresh);
            }
            self.publish(address, true, || Attributes::of(subject.spec, resource));
            return Ok(());
        }

        self.check_feasible(declared)?;
        self.reserve_unique_values(&subject, Some(resource))?;
        // A replacement would make the other changes moot, but one that is refused never earns it.
        let forcing = changes
            .iter()
            .find(|change| change.forces_replacement && kind.refuse_change(change, resource).is_none());
        if let Some(forcing) = forcing {
            if claim == Claim::Granted {
                let message = format!(
                    "adopting {} would replace it, since its `{}` differs",
                    resource.id, forcing.path
                );
                self.reject(address, message, &format!("declare what `drover show {}` gives", resource.id))?;
            }
            self.check_deletable(record, resource, &format!("replaced because `{}` changed", forcing.path))?;
            subject.check_creatable()?;
            self.replace(subject, resource, changes);
            return Ok(());
        }
        for cause in changes.iter().filter_map(|change| kind.refuse_change(change, resource)) {
            self.reject(address, format!("`{address}`: {cause}"), "")?;
        }
        kind.caution(&changes).into_iter().for_each(|caution| self.notice(address, caution));
        self.update(subject, resource, claim, changes);
        Ok(())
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
        let mut fields = changes.clone();
        fields.extend(
            (protected != declared.protect).then(|| FieldChange::new("protect", protected, declared.protect)),
        );
        let reason = match (&record.unfinished, &located.former, claim) {
            (_, Some(former), _) => Some(format!("moved from `{former}`")),
            (Some(Unfinished { action, .. }), ..) => Some(format!("an earlier {action} did not finish")),
            (_, _, Claim::Marked) => Some("it carries this address's mark".to_owned()),
            _ => resource.incomplete.clone(),
        };
        let fields = shown(fields, &subject);
        let change = self.announce(record, action, Some(resource));
        (change.fields, change.reason) = (fields, reason);
        self.note_sacrifices(&subject);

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
        let in_motion = record.unfinished.is_some() || resource.busy.is_some() || claim == Claim::Marked;
        let grant = (claim == Claim::Granted).then(|| Grant { mark: resource.mark.clone(), borrowed: false });
        self.apply(&subject, action, located.begin(action), (!in_motion).then_some(changes), grant);
    }

    /// Adds to the latest change what it does to the members of a pool.
    fn note_sacrifices(&mut self, subject: &Subject<'a, '_>) {
        let Some(members) = self.world.members.get(&subject.declared.address) else { return };
        let sacrifices = subject.kind.sacrifices(&subject.spec, &Vec::from_iter(members.iter().cloned()));
        if let Some(change) = self.changes.last_mut() {
            change.destroys_data |= sacrifices.is_some();
            let found = (change.action == Action::Create)
                .then(|| format!("it takes over the {} machines that carry its mark", members.len()));
            change.reason = sacrifices.or(found).or(change.reason.take());
        }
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
        self.apply(&subject, Action::Replace, record, None, None);
        self.publish(address, false, || Attributes::unborn(subject.spec));
    }

    fn apply(
        &mut self,
        subject: &Subject<'a, '_>,
        action: Action,
        record: Record,
        approved: Option<Vec<FieldChange>>,
        grant: Option<Grant>,
    ) {
        let Subject { declared, kind, located, .. } = *subject;
        let used = self.referenced.get(&declared.address);
        let is_output = |name: &&&str| kind.schema().output(name).is_some();
        let needed_outputs =
            used.into_iter().flatten().filter(is_output).map(|name| (*name).to_owned()).collect();
        let referenced = used.is_some();
        let mut masked = declared.clone();
        masked.secret_fields.clone_from(&subject.tainted.secret_fields);
        let job = ApplyJob {
            action,
            declared: masked,
            record,
            vacates: located.vacates(),
            approved,
            grant,
            needed_outputs,
            referenced,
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

    /// Refuses a unique value that two declarations reach through references, where the loader cannot see it.
    fn check_unshared(&mut self, subject: &Subject<'a, '_>) -> Result<(), String> {
        let Declared { address, provider, kind, .. } = subject.declared;
        for (field, value) in subject.kind.unique_values(&subject.spec) {
            if let Some(other) = self.claims.insert((provider, kind, field.clone(), value.clone()), address) {
                let message = format!("`{other}` and `{address}` both have `{value}` in `{field}`");
                self.reject(address, message, "only one can")?;
            }
        }
        Ok(())
    }

    /// Makes sure that the names and IDs which `subject` wants are free, or will be in time.
    fn reserve_unique_values(
        &mut self,
        subject: &Subject<'a, '_>,
        own: Option<&Resource>,
    ) -> Result<(), String> {
        let Declared { address, provider, kind, .. } = subject.declared;
        let world = self.world;
        let holders = self.holders.entry((provider, kind)).or_insert_with(|| {
            let resources = world.listing(provider, kind).into_iter().flat_map(Listing::resources);
            resources
                .flat_map(|one| subject.kind.unique_values(&one.spec).into_iter().map(move |key| (key, one)))
                .collect()
        });
        let taken: Vec<(String, &Resource)> = (subject.kind.unique_values(&subject.spec).into_iter())
            .filter(|(field, _)| own.is_none() || !subject.declared.ignore_changes.contains(field))
            .filter_map(|key| Some((key.0.clone(), *holders.get(&key)?)))
            .filter(|(_, holder)| Some(&holder.id) != own.map(|own| &own.id))
            .collect();
        for (field, holder) in taken {
            let key = (provider.as_str(), kind.as_str(), holder.id.as_str());
            let lets_go = |owner: &&Address| {
                let had =
                    world.records.get(owner).is_some_and(|record| record.baseline.spec.contains_key(&field));
                let goes_back =
                    had && subject.kind.schema().field(&field).is_some_and(|field| field.default.is_some());
                self.declared.get(owner).is_none_or(|d| {
                    (d.spec.contains_key(&field) || goes_back) && !d.ignore_changes.contains(&field)
                })
            };
            let freed = match (self.doomed_strays.get(&key), self.owner(key).filter(lets_go)) {
                (Some(position), _) => Point::Stray(*position),
                (_, Some(owner)) if self.declared.contains_key(owner) => Point::Applied(owner.clone()),
                (_, Some(owner)) => Point::Deleted(owner.clone()),
                _ => {
                    let (id, name) = (&holder.id, &holder.name);
                    return Err(match &holder.mark {
                        Some(mark) => format!(
                            "its `{field}` is taken by {kind} `{name}` ({id}), which is `{}` in stack `{}`; choose another",
                            mark.key(),
                            mark.stack()
                        ),
                        None => format!(
                            "its `{field}` is taken by {kind} `{name}` ({id}), which Drover does not manage and leaves \
                             alone; choose another, or take that one over with `adopt: {id}`"
                        ),
                    });
                }
            };
            self.order.order(freed, Point::Applied(address.clone()), Strength::Freed);
        }
        Ok(())
    }
}

/// The fields that a plugin has marked as secret, now or before.
fn marked_secret<'a>(
    located: &'a Located<'_>,
    finding: Option<&'a Finding>,
) -> impl Iterator<Item = &'a String> {
    let seen = if let Found::Resource(resource, _) = &located.found { &resource.secret[..] } else { &[] };
    let foretold = finding.and_then(|finding| finding.forecast.as_ref()?.as_ref().ok());
    foretold
        .into_iter()
        .flat_map(|forecast| &forecast.secret)
        .chain(seen)
        .chain(&located.record.secret_fields)
}

/// Changes as a plan may show them.
fn shown(mut changes: Vec<FieldChange>, subject: &Subject<'_, '_>) -> Vec<FieldChange> {
    let record = &subject.located.record;
    let fields: BTreeSet<String> =
        subject.tainted.secret_fields.union(&record.secret_fields).cloned().collect();
    let secrets: BTreeSet<String> = subject.tainted.secrets.union(&record.secrets).cloned().collect();
    let secret = SecretFields { fields: &fields, secrets: &secrets };
    for change in &mut changes {
        let hidden = fields.contains(change.path.field());
        for value in [&mut change.old, &mut change.new] {
            if hidden && !value.is_null() && !is_unknown(value) {
                *value = secret.shown(subject.kind, change.path.field(), value);
            }
            spell_unknowns(value);
        }
    }
    changes
}

fn spell_unknowns(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(spell_unknowns),
        Value::Object(map) => map.values_mut().for_each(spell_unknowns),
        other if is_unknown(other) => *other = Change::UNKNOWN.into(),
        _ => {}
    }
}
