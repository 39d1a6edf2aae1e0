//! Plans, in the notation that Terraform users know.

use console::{Style, style};
use drover_actors::{Change, Plan};
use drover_core::{Action, FieldChange, Secret, text::printable};
use serde_json::Value;

/// The most characters of one value that are shown. `--json` has all of it.
const WIDEST: usize = 100;

/// The most resources that are named in one message that many share.
const NAMED: usize = 5;

fn sign(action: Action) -> (&'static str, Style) {
    match action {
        Action::Create => ("+", Style::new().green()),
        Action::Delete => ("-", Style::new().red()),
        Action::Replace => ("-/+", Style::new().magenta()),
        Action::Adopt => ("<-", Style::new().cyan()),
        Action::Release => ("->", Style::new().cyan()),
        Action::Wait => ("<=", Style::new().cyan()),
        _ => ("~", Style::new().yellow()),
    }
}

/// A value on one line, with text in quotes.
pub(crate) fn value(value: &Value) -> String {
    let joined = |items: Vec<String>| items.join(", ");
    match value {
        Value::Null => "(unset)".to_owned(),
        Value::String(text) if text == Change::UNKNOWN || text == Secret::MASK => text.clone(),
        Value::String(text) if text.chars().count() > WIDEST => {
            format!("\"{}...\"", printable(&text.chars().take(WIDEST).collect::<String>()))
        }
        Value::Array(items) => format!("[{}]", joined(items.iter().map(self::value).collect())),
        Value::Object(map) if !map.is_empty() => {
            format!(
                "{{ {} }}",
                joined(
                    map.iter()
                        .map(|(key, item)| format!("{}: {}", printable(key), self::value(item)))
                        .collect()
                )
            )
        }
        other => printable(&other.to_string()).into_owned(),
    }
}

/// For a list of maps, a line for each member that goes or comes.
fn members(change: &FieldChange) -> Option<String> {
    let [old, new] = [&change.old, &change.new].map(|list| list.as_array().map_or(&[][..], Vec::as_slice));
    let lines = |action: Action, one: &[Value], other: &[Value]| -> String {
        let (sign, colour) = sign(action);
        one.iter()
            .filter(|member| !other.contains(member))
            .map(|member| format!("\n          {} {}", colour.apply_to(sign), value(member)))
            .collect()
    };
    old.iter()
        .chain(new)
        .any(Value::is_object)
        .then(|| lines(Action::Delete, old, new) + &lines(Action::Create, new, old))
}

fn field(change: &FieldChange, width: usize) -> String {
    let (old, new) = (value(&change.old), value(&change.new));
    let (action, values) = match (&change.old, &change.new) {
        (Value::Null, _) => (Action::Create, new),
        (_, Value::Null) => (Action::Delete, format!("{old} -> {new}")),
        _ => (Action::Update, format!("{old} -> {new}")),
    };
    let (sign, colour) = sign(action);
    let forces = if change.forces_replacement {
        style("  # forces replacement").red().to_string()
    } else {
        String::new()
    };
    let values = members(change).filter(|lines| !lines.is_empty()).unwrap_or_else(|| format!(" {values}"));
    format!(
        "      {} {:width$} ={values}{forces}",
        colour.apply_to(sign),
        printable(&change.path.to_string())
    )
}

fn change(change: &Change, lines: &mut Vec<String>) {
    let (sign, colour) = sign(change.action);
    let mut about = format!("{} at {}", change.kind, change.provider);
    if let Some((id, name)) = change.id.as_ref().zip(change.name.as_ref()) {
        about += &format!(", {name}, id {id}");
    }
    about.extend(
        change.cost.iter().filter(|cost| cost.monthly != 0.0).map(|cost| format!(", {cost:+} a month")),
    );
    let reason = change.reason.as_ref().map(|reason| format!(": {}", printable(reason))).unwrap_or_default();
    let address = style(&change.address).bold();
    lines.push(format!(
        "{:>3} {} {address} ({}){reason}",
        colour.apply_to(sign),
        colour.apply_to(change.action),
        printable(&about)
    ));
    let width = change.fields.iter().map(|field| field.path.to_string().len()).max().unwrap_or(0);
    lines.extend(change.fields.iter().map(|one| field(one, width)));
    if !change.fields.is_empty() {
        lines.push(String::new());
    }
}

/// One line for each distinct message, with the resources that it is about.
pub(crate) fn grouped<'a>(
    label: impl std::fmt::Display,
    messages: impl Iterator<Item = (Option<String>, &'a str)>,
) -> Vec<String> {
    let mut groups: Vec<(&str, Vec<String>)> = Vec::new();
    let mut positions = std::collections::HashMap::new();
    for (subject, message) in messages {
        let position = *positions.entry(message).or_insert(groups.len());
        if position == groups.len() {
            groups.push((message, Vec::new()));
        }
        groups[position].1.extend(subject);
    }
    let line = |(message, subjects): (&str, Vec<String>)| {
        let named = match subjects.len() {
            0 => String::new(),
            1..=NAMED => format!("{}: ", subjects.join(", ")),
            count => format!("{} and {} more: ", subjects[..NAMED].join(", "), count - NAMED),
        };
        format!("{label} {named}{}", printable(message))
    };
    groups.into_iter().map(line).collect()
}

pub(crate) fn text(plan: &Plan) -> String {
    let mut lines = Vec::new();
    plan.changes.iter().for_each(|one| change(one, &mut lines));
    if let Some(reverts) = plan.reverts_drift {
        let (old, new) = if reverts { ("report", "revert") } else { ("revert", "report") };
        lines.push(format!(
            "  {} what a supervisor does about drift: {old} -> {new}",
            sign(Action::Update).1.apply_to("~")
        ));
    }
    let end_paragraph = |lines: &mut Vec<String>| {
        lines.extend(lines.last().is_some_and(|last| !last.is_empty()).then(String::new))
    };
    end_paragraph(&mut lines);
    let notices = plan
        .notices
        .iter()
        .map(|notice| (notice.address.as_ref().map(ToString::to_string), &*notice.message));
    lines.extend(grouped(style("warning:").yellow().bold(), notices));
    lines.extend(grouped(
        style("held:").red().bold(),
        plan.held.iter().map(|held| (Some(held.address.to_string()), &*held.reason)),
    ));
    end_paragraph(&mut lines);
    lines.push(match plan.held.len() {
        0 if !plan.has_changes() => {
            format!("{} Stack {} needs nothing done.", style("No changes.").bold(), plan.stack)
        }
        0 => format!("{} {}.", style("Plan:").bold(), plan.summary),
        held => format!("{} {}, {held} held.", style("Plan:").bold(), plan.summary),
    });
    let costs: Vec<String> = plan.cost.iter().map(|cost| format!("{cost:+}")).collect();
    lines.extend(
        (!costs.is_empty())
            .then(|| format!("{} {} a month, before tax.", style("Cost:").bold(), costs.join(", "))),
    );
    lines.join("\n")
}
