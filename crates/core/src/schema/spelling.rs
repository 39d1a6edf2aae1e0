//! The one spelling of a spec, and its shortest.

use serde_json::Value;

use super::{Field, Schema, Shape, conform_fields, find};
use crate::{Path, Spec, value::sort_members};

impl Schema {
    /// Spells fields that were read as [`prepare`](crate::prepare) spells declared ones: with their
    /// shapes' types, without what the schema lacks, and with sets in order.
    pub fn respell(&self, spec: &mut Spec) {
        conform_fields(&self.fields, spec, &Path::default(), &mut Vec::new());
        self.order(spec);
    }

    pub(crate) fn order(&self, spec: &mut Spec) {
        order(&self.fields, spec);
    }

    /// Takes out of `spec` what need not be said, since it is the default or empty.
    #[doc(hidden)]
    pub fn prune(&self, spec: &mut Spec) {
        prune(&self.fields, spec);
    }
}

fn order(fields: &[Field], spec: &mut Spec) {
    for (name, value) in spec {
        match (find(fields, name).map(|field| (&field.shape, field.set)), value) {
            (Some((Shape::Object(inner), _)), Value::Object(map)) => order(inner, map),
            (Some((Shape::List(item), true)), Value::Array(members)) => {
                for member in members.iter_mut().filter_map(Value::as_object_mut) {
                    order(item.fields(), member);
                    prune(item.fields(), member);
                }
                sort_members(members);
            }
            _ => {}
        }
    }
}

fn prune(fields: &[Field], spec: &mut Spec) {
    spec.retain(|name, value| {
        let Some(field) = find(fields, name) else { return false };
        if let (Shape::Object(inner), Value::Object(map)) = (&field.shape, &mut *value) {
            prune(inner, map);
        }
        let empty =
            value.as_object().is_some_and(Spec::is_empty) || value.as_array().is_some_and(Vec::is_empty);
        field.required || !(empty || field.default.as_ref() == Some(value))
    });
}
