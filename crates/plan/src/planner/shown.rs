//! Changes as a plan shows them: with no secret, and with words for what is not known yet.

use std::collections::BTreeSet;

use drover_core::{FieldChange, SecretFields, value::is_unknown};
use serde_json::Value;

use super::{Finding, Found, Located, converge::Subject};
use crate::Change;

/// The fields that a plugin has marked as secret, now or before.
pub(super) fn marked_secret<'a>(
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
pub(super) fn shown(mut changes: Vec<FieldChange>, subject: &Subject<'_, '_>) -> Vec<FieldChange> {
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
