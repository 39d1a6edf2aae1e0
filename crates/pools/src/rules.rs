//! What a pool's spec may say. Each source's own spec is checked by its kind.

use std::sync::Arc;

use drover_core::{
    Address, Kind, Mark, Path, Problem, ProviderError, Secret, Selector, Spec, prepare,
    scheduler::SchedulerBlocks,
    text::{is_hostname, suggest},
    value::{is_known, is_unknown},
};
use drover_plan::Catalog;
use serde_json::Value;

use crate::census;

fn sources(value: Option<&Value>) -> impl Iterator<Item = &Value> {
    value.and_then(Value::as_array).into_iter().flatten()
}

fn text(value: &Value) -> Option<&str> {
    value.as_str().filter(|_| is_known(value)).map(str::trim)
}

/// A key, a cause and a fix.
type Objection = (&'static str, String, String);

/// The provider and the kind that `source` names.
fn resolve<'a>(catalog: &'a Catalog, source: &Value) -> Result<(&'a str, &'a Arc<dyn Kind>), Objection> {
    let (name, named) = (text(&source["kind"]).unwrap_or_default(), text(&source["provider"]));
    let offers = catalog.providers().filter_map(|provider| Some((provider, catalog.kind(provider, name)?)));
    let offers: Vec<_> = offers.filter(|(_, kind)| kind.machines().is_some()).collect();
    let providers = || offers.iter().map(|(provider, _)| *provider);
    match (named, &offers[..]) {
        (_, []) => {
            let is_machine = |kind: &&str| {
                catalog.providers().any(|provider| {
                    catalog.kind(provider, kind).is_some_and(|kind| kind.machines().is_some())
                })
            };
            let unconfigured = catalog
                .advice(name)
                .filter(|_| catalog.providers().all(|provider| catalog.kind(provider, name).is_none()));
            let advice = unconfigured
                .map_or_else(|| suggest(name, catalog.known_kinds().filter(is_machine)), str::to_owned);
            Err(("kind", format!("no provider offers `{name}` as a kind of machine"), advice))
        }
        (None, [only]) => Ok(*only),
        (None, _) => Err((
            "kind",
            format!("several providers offer `{name}`"),
            format!("add `provider:` with one of: {}", providers().collect::<Vec<_>>().join(", ")),
        )),
        (Some(named), _) => {
            offers.iter().copied().find(|(provider, _)| *provider == named).ok_or_else(|| {
                (
                    "provider",
                    format!("no provider called `{named}` offers `{name}`"),
                    suggest(named, providers()),
                )
            })
        }
    }
}

/// A source's spec as its kind spells it, with no name.
fn template(kind: &dyn Kind, spec: &Spec) -> Result<Spec, Vec<Problem>> {
    let Some(machines) = kind.machines() else { return Ok(spec.clone()) };
    let name_field = machines.name_field();
    let mut named = spec.clone();
    let given = named.insert(name_field.to_owned(), "name".into()).filter(|name| !name.is_null());
    let mut prepared = prepare(kind, named)?;
    prepared.remove(name_field);
    let mut problems = kind.schema().lacks_for_create(&prepared);
    problems.extend(given.map(|_| {
        Problem::new(
            name_field,
            "a pool names its machines",
            "remove it; the pool's own `name` is their prefix",
        )
    }));
    let unique = prepared.iter().filter(|(field, value)| {
        let has_value = !value.as_array().is_some_and(Vec::is_empty);
        has_value && kind.schema().field(field).is_some_and(|field| field.unique)
    });
    problems.extend(unique.map(|(field, _)| {
        Problem::new(field.as_str(), format!("only one machine can have this `{field}`"), "remove it")
    }));
    problems.extend(machines.check_template(&prepared));
    for (field, needed) in [(machines.power_field(), true), (machines.protection_field(), false)] {
        let wrong = prepared.get(field) == Some(&(!needed).into());
        problems.extend(wrong.then(|| {
            Problem::new(field, format!("a pool's machines cannot have `{field}: {}`", !needed), "remove it")
        }));
    }
    if problems.is_empty() { Ok(prepared) } else { Err(problems) }
}

pub(crate) fn is_scheduler_block(field: &str) -> bool {
    SchedulerBlocks::FIELDS.iter().any(|(name, ..)| *name == field)
}

/// Fills in the providers, and gives each template its one spelling. What is wrong, [`validate`] reports.
pub(crate) fn expand(catalog: &Catalog, field: &str, value: &mut Value) {
    match (field, catalog.schedulers()) {
        (_, [only]) if is_scheduler_block(field) && value.is_object() && value["provider"].is_null() => {
            value["provider"] = only.as_str().into()
        }
        ("sources", _) if value.is_object() => {
            *value = vec![value.take()].into();
            expand(catalog, field, value);
        }
        ("sources", _) => {
            for source in value
                .as_array_mut()
                .into_iter()
                .flatten()
                .filter(|source| source.is_object() && !is_unknown(&source["provider"]))
            {
                let Ok((provider, kind)) = resolve(catalog, source) else { continue };
                source["provider"] = provider.into();
                if let Some(Ok(spec)) = source["spec"].as_object().map(|spec| template(&**kind, spec)) {
                    source["spec"] = spec.into();
                }
            }
        }
        _ => {}
    }
}

pub(crate) fn validate(catalog: &Catalog, spec: &Spec) -> Vec<Problem> {
    let (mut problems, mut earlier) = (Vec::new(), Vec::new());
    for (index, source) in
        sources(spec.get("sources")).enumerate().filter(|(_, source)| source["kind"].is_string())
    {
        let at = Path::from("sources").join(index);
        match (resolve(catalog, source), source["spec"].as_object()) {
            (Err((key, cause, help)), _) => problems.push(Problem::new(at.join(key), cause, help)),
            (Ok((_, kind)), Some(own)) => {
                problems.extend(template(&**kind, own).err().into_iter().flatten().map(|problem| {
                    Problem::new(
                        problem.path.keys().iter().fold(at.join("spec"), |path, key| path.join(key)),
                        problem.message,
                        problem.help,
                    )
                }))
            }
            _ => {}
        }
        let identity = (&source["provider"], &source["kind"], &source["spec"]);
        if is_known(source) && earlier.contains(&identity) {
            problems.push(Problem::new(
                at,
                "this source is the same as an earlier one",
                "remove it, and raise that one's `max`",
            ));
        }
        earlier.push(identity);
    }
    let number = |field: &str| spec.get(field).and_then(Value::as_u64);
    let mut wrong = |holds: bool, at: Path, cause: String, help: &str| {
        problems.extend(holds.then(|| Problem::new(at, cause, help)))
    };
    let (min, max) = (number("min").unwrap_or(0), number("max").unwrap_or(u64::MAX));
    wrong(min > max, "min".into(), format!("`min` is {min}, and above `max`"), "lower it, or raise `max`");
    let limits: Option<u64> = sources(spec.get("sources")).map(|source| source["max"].as_u64()).sum();
    let listed = spec.get("sources").and_then(Value::as_array);
    wrong(
        listed.is_some_and(Vec::is_empty),
        "sources".into(),
        "`sources` is empty".to_owned(),
        "add one, with `kind` and `spec`",
    );
    let short = limits.filter(|limits| listed.is_some_and(|listed| !listed.is_empty()) && *limits < min);
    wrong(
        short.is_some(),
        "min".into(),
        format!("`min` is {min}, and the sources allow {}", limits.unwrap_or(0)),
        "raise a source's `max`",
    );
    let name = spec.get("name").and_then(text);
    wrong(
        name.is_some_and(|name| !is_hostname(name)),
        "name".into(),
        "`name` cannot start a host name".to_owned(),
        "use letters, digits and `-`",
    );
    let selector = spec.get("take_over").and_then(text).map(str::parse::<Selector>);
    let cause = selector.and_then(|selector| {
        selector.map_or_else(Some, |selector| {
            selector
                .matches(&Default::default())
                .then(|| "`take_over` would match machines with no label".to_owned())
        })
    });
    wrong(cause.is_some(), "take_over".into(), cause.unwrap_or_default(), "write it like `group-id=workers`");
    for (field, product, setup) in SchedulerBlocks::FIELDS {
        let Some(block) =
            spec.get(field).filter(|block| block.is_object() && !is_unknown(&block["provider"]))
        else {
            continue;
        };
        let (named, known) = (text(&block["provider"]), catalog.schedulers());
        let help = if known.is_empty() {
            setup.to_owned()
        } else {
            format!("set `provider` to one of: {}", known.join(", "))
        };
        wrong(
            !known.iter().any(|name| Some(&**name) == named),
            Path::from(field).join("provider"),
            format!("it is not clear which {product} provider is meant"),
            &help,
        );
    }
    problems
}

/// A member's mark holds the pool's address in full, so that has to be short.
pub(crate) fn check_address(mark: &Mark) -> Result<Address, ProviderError> {
    let fits = |pool: &Address| {
        census::new_address(pool, "000000000")
            .is_some_and(|member| Mark::new(mark.stack(), &member, false).address() == Some(member))
    };
    mark.address().filter(fits).ok_or_else(|| {
        ProviderError::rejected(
            "a pool's name has up to 40 characters, with a letter or digit at both ends; rename it",
        )
    })
}

pub(crate) fn masked(catalog: &Catalog, value: &Value) -> Value {
    let mut value = value.clone();
    for source in value.as_array_mut().into_iter().flatten() {
        let kind = resolve(catalog, source).ok().map(|(_, kind)| kind);
        for (name, field) in source.get_mut("spec").and_then(Value::as_object_mut).into_iter().flatten() {
            if kind.is_none_or(|kind| kind.schema().field(name).is_some_and(|field| field.sensitive)) {
                *field = Secret::MASK.into();
            }
        }
    }
    value
}
