//! Makes marks, and reads from them what a resource was made from.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{
    Credentials, Mark, Provenance,
    declared::{Comparison, Digests, canonical},
    digest,
    mark::Details,
    provenance,
};
use crate::{FieldChange, OnChange, Origin, Record, Resource, Schema, Spec, text::is_label};

/// Stands in a baseline for a value of which only the digest is known.
const ANOTHER_VALUE: &str = "(another value)";

/// Makes the marks of one kind at one provider.
#[derive(Debug, Clone, Copy)]
pub struct Marker<'a> {
    /// The kind's schema.
    pub schema: &'a Schema,
    /// The field that holds a resource's name.
    pub name_field: &'a str,
    /// See [`Provider::mark_version`](crate::Provider::mark_version).
    pub version: u32,
    /// The provider's credentials.
    pub credentials: Option<&'a Credentials>,
}

impl Marker<'_> {
    /// Gives `record` a birth, made from the number `random`, unless an earlier attempt at its create has.
    pub fn conceive(&self, record: &mut Record, random: u64) {
        if self.version >= 2 && record.birth.is_none() {
            record.birth = Some(digest(&[&random.to_string()], Details::BIRTH_DIGITS));
        }
    }

    /// The mark for the request that creates `record`'s resource from its baseline.
    pub fn at_create(&self, record: &Record) -> Mark {
        let (Some(birth), 2..) = (record.birth.clone(), self.version) else { return record.mark() };
        let spec = &record.baseline.spec;
        record.mark().with_details(Details {
            creating: Some(declaration_digest(&birth, spec, &record.secret_fields)),
            declared: self.digests(&birth).write(spec, &record.secret_fields),
            secret: self.readable_secrets(record.secret_fields.iter()),
            birth,
            ..Details::default()
        })
    }

    /// The mark that `resource` should carry as `record`'s, with `changes` yet to be made to it.
    pub fn wanted(
        &self,
        record: &Record,
        protect: bool,
        resource: &Resource,
        changes: &[FieldChange],
    ) -> Mark {
        let mark = Mark::new(&record.stack, &record.address, protect);
        if self.version < 2 {
            return mark;
        }
        let birth = record.birth();
        let present = resource.mark.as_ref().and_then(Mark::details);
        let present =
            present.filter(|own| own.birth == birth && provenance(resource) != Some(Provenance::Copy));
        if let Some(unfinished) = present.filter(|own| own.creating.is_some() && !changes.is_empty()) {
            return mark.with_details(unfinished.clone());
        }

        let (digests, spec) = (self.digests(&birth), &record.baseline.spec);
        let declared = match present.and_then(|own| own.declared.as_deref()) {
            Some(list) if record.baseline.origin == Origin::Created => {
                Some(digests.renew(list, spec, &resource.spec))
            }
            Some(list) => {
                // What is ignored was never held against the resource, so it is not even believed.
                let mut believed = spec.clone();
                believed.retain(|field, _| !record.ignore_changes.contains(field));
                Some(digests.renew(list, &believed, &resource.spec))
            }
            None if record.baseline.origin == Origin::Created => digests.write(spec, &record.secret_fields),
            // What this store only believes must not become a fact for others.
            None => None,
        };
        // A secret stays in a field that is no longer declared, until something empties that.
        let is_left = |field: &&String| {
            let is_empty = [json!(""), json!([]), json!({})].contains(&resource.spec[*field]);
            resource.mark.as_ref().is_some_and(|mark| mark.hides(field))
                && !spec.contains_key(*field)
                && !is_empty
        };
        let secret =
            self.readable_secrets(record.secret_fields.iter().chain(resource.spec.keys().filter(is_left)));
        let mut details = Details { declared, secret, birth, ..Details::default() };

        let rename = changes.iter().find(|change| change.path.field() == self.name_field);
        if resource.fingerprint != resource.id {
            // The ID may be given out again. The name is the one that it has once this mark is written.
            let name = rename.map_or(Some(resource.name.as_str()), |rename| rename.new.as_str());
            details.id = Some(resource.id.clone());
            details.name = name.map(|name| details.digest_of(name));
            details.fingerprint = name.map(|_| details.digest_of(&resource.fingerprint));
        } else if rename.is_none()
            && present.is_some_and(|own| own.id.is_none())
            && provenance(resource) == Some(Provenance::Original)
        {
            // Its unique name still tells it from a copy, which saves a write.
            details.name = present.and_then(|own| own.name.clone());
        } else {
            details.id = Some(resource.id.clone());
        }
        mark.with_details(details)
    }

    /// Whether `resource` is a create of `spec` that was cut off. It does not compare `secret_fields`.
    pub fn is_cut_off_create(
        &self,
        spec: &Spec,
        secret_fields: &BTreeSet<String>,
        resource: &Resource,
    ) -> bool {
        let details = resource.mark.as_ref().and_then(Mark::details);
        details.is_some_and(|own| own.creating == Some(declaration_digest(&own.birth, spec, secret_fields)))
    }

    /// For a resource that this store did not see created, takes from its mark what it was made from, so that a
    /// diff against `spec` sees exactly the edits made since.
    ///
    /// Returns the fields that cannot be compared, since another token keyed their digests.
    pub fn recall(&self, record: &mut Record, spec: &Spec, resource: &Resource) -> Vec<String> {
        let details = resource.mark.as_ref().and_then(Mark::details);
        let (Some(details), Origin::Recovered) = (details, record.baseline.origin) else { return Vec::new() };
        let Some(list) = &details.declared else { return Vec::new() };
        let (digests, mut incomparable) = (self.digests(&details.birth), Vec::new());
        for field in &digests.fields() {
            let (declared, seen) = (field.path.get(spec), field.path.get(&resource.spec));
            let is_recorded = field.path.get(&record.baseline.spec).is_some();
            let was = match digests.compare(list, field, declared) {
                // What can be seen can also move, and the record has followed that since.
                _ if is_recorded && seen.is_some() => continue,
                Comparison::Same => declared.cloned(),
                Comparison::Different
                    if seen.is_some() && digests.compare(list, field, seen) == Comparison::Same =>
                {
                    seen.cloned()
                }
                Comparison::Different => Some(Value::from(ANOTHER_VALUE)),
                Comparison::OtherKey if !is_recorded => {
                    incomparable.push(field.path.field().to_owned());
                    continue;
                }
                Comparison::Unrecorded | Comparison::OtherKey => continue,
            };
            if was.is_some() || is_recorded {
                field.path.set(&mut record.baseline.spec, was.unwrap_or_default());
            }
        }
        incomparable
    }

    fn digests<'a>(&'a self, birth: &'a str) -> Digests<'a> {
        Digests { schema: self.schema, birth, credentials: self.credentials }
    }

    /// Names the fields that hold a secret and that the provider shows, so that no store is needed to hide them.
    fn readable_secrets<'f>(&self, fields: impl Iterator<Item = &'f String>) -> Option<String> {
        let is_readable = |name: &&str| {
            self.schema
                .field(name)
                .is_some_and(|field| !field.sensitive && field.on_change != OnChange::Birth)
        };
        let names: BTreeSet<&str> = fields.map(String::as_str).filter(is_readable).collect();
        match Vec::from_iter(names).join(".") {
            list if list.is_empty() => None,
            list if is_label(&list) => Some(list),
            _ => Some(Details::ALL_FIELDS.to_owned()),
        }
    }
}

/// A digest of all in `spec` that is no secret.
fn declaration_digest(birth: &str, spec: &Spec, secret_fields: &BTreeSet<String>) -> String {
    let mut public = spec.clone();
    public.retain(|field, _| !secret_fields.contains(field));
    digest(&[birth, &canonical(public.into())], 8)
}
