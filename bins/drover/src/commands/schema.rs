//! `schema`: for editors as JSON Schema, and for people as Markdown.

use std::process::ExitCode;

use anyhow::{Result, bail};
use drover_core::text::suggest;

use crate::{config, providers, render};

const INTRODUCTION: &str = "\
# Kinds

`drover schema --markdown` prints this page. Every resource also has the output `id`. How the kinds work together is in
[Hetzner](hetzner.md), [Proxmox](proxmox.md), [Metal](metal.md), [Nomad](nomad.md) and [pools](pools.md).

| A change | Means |
|---|---|
| In place | The resource is kept |
| In place, shared | So too, and members of the list that others have added are left alone |
| Replaces | The resource is deleted and made again |
| At creation | So too, but only if the declaration changes: the value cannot be read back, or may move later |
";

pub(super) fn run(subject: &str, markdown: bool) -> Result<ExitCode> {
    let kinds = providers::kinds();
    let schemas = || kinds.iter().map(|kind| kind.schema());
    match (subject, schemas().find(|schema| schema.kind == subject), markdown) {
        (_, Some(schema), true) => render::say(schema.reference().trim_end()),
        (_, Some(schema), false) => render::json(&schema.json_schema())?,
        ("manifest", _, true) => {
            let sections: Vec<String> = schemas().map(|schema| schema.reference()).collect();
            render::say(format_args!("{INTRODUCTION}\n{}", sections.join("\n").trim_end()));
        }
        ("manifest", ..) => render::json(&drover_plan::json_schema(schemas()))?,
        ("config", _, true) => bail!("`--markdown` is for kinds; the config's keys are in the manual"),
        ("config", ..) => render::json(&config::json_schema())?,
        _ => {
            let known =
                ["manifest", "config"].into_iter().chain(schemas().map(|schema| schema.kind.as_str()));
            bail!("there is no schema called `{subject}`; {}", suggest(subject, known))
        }
    }
    Ok(ExitCode::SUCCESS)
}
