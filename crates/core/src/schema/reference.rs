//! A kind's section of the reference page.

use super::{Field, OnChange, Schema, Shape};

impl Schema {
    /// This kind's fields and outputs, in Markdown.
    #[doc(hidden)]
    pub fn reference(&self) -> String {
        let mut lines = vec![format!("## `{}`\n\n{}\n", self.kind, self.description)];
        lines.push("| Field | Type | Default | A change | Meaning |\n|---|---|---|---|---|".to_owned());
        rows(&self.fields, "", &mut lines);
        if !self.outputs.is_empty() {
            lines.push("\n| Output | Meaning |\n|---|---|".to_owned());
            lines.extend(
                self.outputs.iter().map(|output| format!("| `{}` | {} |", output.name, output.description)),
            );
        }
        lines.join("\n") + "\n"
    }
}

fn rows(fields: &[Field], prefix: &str, lines: &mut Vec<String>) {
    let mut fields: Vec<&Field> = fields.iter().collect();
    fields.sort_by_key(|field| !field.required && field.needed.is_empty());
    let mut described: Vec<(String, &[Field])> = Vec::new();
    for field in fields {
        let name = format!("{prefix}{}{}", field.name, if field.is_slot() { "N" } else { "" });
        let default = match (field.needed.get(1), &field.default) {
            _ if field.required => "Required".to_owned(),
            (Some(other), _) => format!("This or `{other}`, unless adopted"),
            _ if !field.needed.is_empty() => "Required, unless adopted".to_owned(),
            (_, Some(default)) if !["[]", "{}", "\"\""].contains(&&*default.to_string()) => {
                format!("`{}`", default.to_string().trim_matches('"'))
            }
            _ => String::new(),
        };
        let change = match field.on_change {
            OnChange::Update if field.shared => "In place, shared",
            OnChange::Update => "In place",
            OnChange::Replace => "Replaces",
            OnChange::Birth => "At creation",
            OnChange::Nothing => "",
        };
        let (inner, joint) = if let Shape::List(item) = &field.shape {
            (item.fields(), "[].")
        } else {
            (field.shape.fields(), ".")
        };
        let alike = |(_, other): &&(String, &[Field])| {
            other.iter().map(|one| &one.description).eq(inner.iter().map(|one| &one.description))
        };
        let twin =
            described.iter().find(alike).map(|(twin, _)| format!(" Its fields are those of `{twin}`."));
        lines.push(format!(
            "| `{name}` | {} | {default} | {change} | {}{} |",
            kind(&field.shape),
            field.description,
            twin.as_deref().unwrap_or_default()
        ));
        if twin.is_none() && !inner.is_empty() {
            rows(inner, &format!("{name}{joint}"), lines);
            described.push((name, inner));
        }
    }
}

fn kind(shape: &Shape) -> String {
    match shape {
        Shape::Any => "Any".to_owned(),
        Shape::Bool => "Boolean".to_owned(),
        Shape::Duration => "Duration".to_owned(),
        Shape::Text { choices, .. } if choices.is_empty() => "Text".to_owned(),
        Shape::Text { choices, .. } => {
            choices.iter().map(|choice| format!("`{choice}`")).collect::<Vec<_>>().join(", ")
        }
        Shape::Number { min: Some(min), max: Some(max), .. } if *max < 1e6 => format!("{min} to {max}"),
        Shape::Number { .. } => "Number".to_owned(),
        Shape::List(_) => "List".to_owned(),
        Shape::Map(_) | Shape::Object(_) => "Map".to_owned(),
    }
}
