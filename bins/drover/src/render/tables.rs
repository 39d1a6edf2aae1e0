//! Resources and operations, as tables and one at a time.

use comfy_table::{Table, presets::NOTHING};
use console::style;
use drover_actors::Item;
use drover_core::{Cost, Operation, Spec, Verdict, text::printable};

use super::{age, events::drift, plan::value};
use crate::commands::doctor::Finding;

pub(crate) fn table<const N: usize>(header: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let mut table = Table::new();
    table.load_style(NOTHING).set_header(header);
    table.add_rows(rows.map(|row| {
        row.map(|cell| if cell.is_empty() { "-".to_owned() } else { printable(&cell).into_owned() })
    }));
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    table.trim_fmt()
}

fn status(item: &Item) -> String {
    format!("{}{}", item.status, if item.stale && item.observed_at.is_some() { " (stale)" } else { "" })
}

fn place(item: &Item) -> String {
    item.stack
        .as_ref()
        .zip(item.address.as_ref())
        .map(|(stack, address)| format!("{stack}/{address}"))
        .unwrap_or_default()
}

fn owner(item: &Item) -> String {
    let flags = [(item.stray, " (stray)"), (item.protect, " (protected)"), (item.drifted, " (drifted)")];
    [place(item)]
        .into_iter()
        .chain(flags.iter().filter(|(on, _)| *on).map(|(_, word)| (*word).to_owned()))
        .collect()
}

/// With `drift`, what differs follows the table.
pub(crate) fn fleet(items: &[Item], drift: bool) -> String {
    let row = |item: &Item| {
        let ip = ["ipv4", "ip", "private_ipv4", "ipv6"]
            .iter()
            .find_map(|family| item.outputs.get(*family)?.as_str())
            .unwrap_or_default();
        [
            &item.provider,
            &item.kind,
            &item.id,
            &item.name,
            &status(item),
            ip,
            &cost(item),
            &age(item.observed_at.as_deref()),
            &owner(item),
        ]
        .map(str::to_owned)
    };
    let mut text = table(
        ["PROVIDER", "KIND", "ID", "NAME", "STATUS", "IP", "MONTHLY", "AGE", "OWNER"],
        items.iter().map(row),
    );
    let totals: Vec<String> = Cost::totals(items.iter().filter_map(|item| item.cost.as_ref()))
        .iter()
        .map(Cost::to_string)
        .collect();
    text.extend(
        (!totals.is_empty() && !drift)
            .then(|| format!("\n\nTotal: {} a month, before tax.", totals.join(", "))),
    );
    for item in items.iter().filter(|_| drift) {
        text += &format!("\n\n{}", style(printable(&place(item))).bold());
        text.extend(differences(item).iter().map(|line| format!("\n{line}")));
    }
    text
}

fn cost(item: &Item) -> String {
    item.cost.iter().filter(|cost| cost.monthly != 0.0).map(Cost::to_string).collect()
}

fn differences(item: &Item) -> Vec<String> {
    match item.drift.as_slice() {
        [] if !item.drifted => Vec::new(),
        [] if item.status == "gone" => vec!["  it was deleted by something else".to_owned()],
        [] => vec!["  its mark was removed or changed".to_owned()],
        fields => fields.iter().map(|field| format!("  {}", drift(field))).collect(),
    }
}

fn section(title: &str, fields: &Spec, lines: &mut Vec<String>) {
    let width = fields.keys().map(String::len).max().unwrap_or(0);
    lines.extend((!fields.is_empty()).then(|| format!("\n{}", style(title).bold())));
    lines.extend(
        fields.iter().map(|(name, field)| format!("  {:width$} = {}", printable(name), value(field))),
    );
}

pub(crate) fn item(item: &Item) -> String {
    let owner =
        Some(owner(item)).filter(|owner| !owner.is_empty()).unwrap_or_else(|| "not managed".to_owned());
    let facts = [
        ("provider", &item.provider),
        ("kind", &item.kind),
        ("id", &item.id),
        ("status", &status(item)),
        (
            "seen",
            &item
                .observed_at
                .as_deref()
                .map_or("never".to_owned(), |time| format!("{} ago", age(Some(time)))),
        ),
        ("owner", &owner),
    ];
    let mut lines = vec![style(printable(&item.name)).bold().to_string()];
    lines.extend(facts.iter().map(|(name, fact)| format!("  {name:8}  {}", printable(fact))));
    lines.extend(item.cost.iter().map(|cost| format!("  {:8}  {cost} a month, before tax", "cost")));
    section("Spec", &item.spec, &mut lines);
    section("Outputs", &item.outputs, &mut lines);
    lines.extend(item.drifted.then(|| format!("\n{}", style("Drift").bold())));
    lines.extend(differences(item));
    lines.extend(
        item.warnings
            .iter()
            .map(|warning| format!("\n{} {}", style("warning:").yellow().bold(), printable(warning))),
    );
    lines.join("\n")
}

pub(crate) fn operations(operations: &[Operation]) -> String {
    let row = |one: &Operation| {
        let started = one.started.split('.').next().unwrap_or_default().replace('T', " ");
        let (resource, id) =
            (format!("{}/{}", one.stack, one.address), one.resource_id.clone().unwrap_or_default());
        [
            one.id.clone(),
            started,
            one.action.to_string(),
            resource,
            id,
            one.state.as_str().to_owned(),
            one.error.clone().unwrap_or_default(),
        ]
    };
    table(
        ["OPERATION", "STARTED (UTC)", "ACTION", "RESOURCE", "ID", "STATE", "ERROR"],
        operations.iter().map(row),
    )
}

pub(crate) fn journal(operation: &Operation) -> String {
    let Operation { action, stack, address, kind, provider, .. } = operation;
    let head = format!("{action} {stack}/{address} ({kind} at {provider}): {}", operation.state.as_str());
    let entries =
        operation.journal.iter().map(|entry| format!("  {}  {}", entry.time, printable(&entry.message)));
    [style(head).bold().to_string()].into_iter().chain(entries).collect::<Vec<_>>().join("\n")
}

pub(crate) fn findings(findings: &[Finding]) -> String {
    let mut lines = Vec::new();
    for group in findings.chunk_by(|a, b| a.provider == b.provider) {
        let title = group[0]
            .provider
            .as_ref()
            .map_or("Drover".to_owned(), |name| format!("\nProvider {}", printable(name)));
        lines.push(style(title).bold().to_string());
        lines.extend(group.iter().map(|Finding { check, .. }| {
            let verdict = match check.verdict {
                Verdict::Ok => style("ok").green(),
                Verdict::Warning => style("warning").yellow(),
                _ => style("FAILED").red().bold(),
            };
            format!("  {verdict:8} {:12} {}", printable(&check.check), printable(&check.detail))
        }));
    }
    lines.join("\n")
}
