//! What every kind of every provider must do. A kind with no sample here fails the suite.

use std::sync::Arc;

use drover_core::{ErrorClass, Kind, Lookup, Mark, Probe, Provider};
use drover_sim::Simulator;
use serde_json::json;

use crate::support::*;

/// A kind's manifest entry, with spec fields that change it in place and that replace it.
struct Sample {
    entry: fn(&str, &str, &str) -> String,
    update: String,
    replacement: String,
}

fn sample(kind: &str) -> Sample {
    let (entry, update, replacement): (fn(&str, &str, &str) -> String, _, _) = match kind {
        "hetzner.server" => (server, "labels: { a: b }", "image: debian-13".to_owned()),
        "hetzner.ssh_key" => (key, "name: renamed", format!("public_key: \"{KEY_B}\"")),
        "proxmox.lxc" => (container, "memory: 1024", "vmid: 777".to_owned()),
        other => panic!("add a conformance sample for {other}"),
    };
    Sample { entry, update: update.to_owned(), replacement }
}

struct Subject {
    kind: Arc<dyn Kind>,
    simulator: Simulator,
    sample: Sample,
}

impl Subject {
    fn manifest(&self, spec: &str, meta: &str) -> String {
        stack(&[(self.sample.entry)("it", spec, meta)])
    }
}

fn for_each_kind(check: impl AsyncFn(&mut World, &Subject)) {
    let subjects = |world: &World| -> Vec<Subject> {
        let providers = [(world.hetzner().kinds(), &world.cloud), (world.proxmox().kinds(), &world.office)];
        let subject = |kind: Arc<dyn Kind>, simulator: &Simulator| Subject {
            sample: sample(&kind.schema().kind),
            kind,
            simulator: simulator.clone(),
        };
        providers
            .into_iter()
            .flat_map(|(kinds, simulator)| kinds.into_iter().map(move |kind| subject(kind, simulator)))
            .collect()
    };
    let mut count = 0;
    simulate(async |world| count = subjects(world).len());
    for index in 0..count {
        simulate(async |world| {
            let subject = subjects(world).remove(index);
            println!("checking {}", subject.kind.schema().kind);
            check(world, &subject).await;
        });
    }
}

#[test]
fn it_is_created_updated_in_place_replaced_and_deleted() {
    for_each_kind(async |world, subject| {
        assert_eq!(world.apply(&subject.manifest("", "")).await.done.create, 1);
        let first = world.item("it").await.id;
        assert_eq!(world.apply(&subject.manifest(&subject.sample.update, "")).await.done.update, 1);
        assert_eq!(world.item("it").await.id, first);

        let replaced = subject.manifest(&subject.sample.replacement, "");
        assert_eq!(
            world.plan(&replaced).await.changes[0]
                .fields
                .iter()
                .filter(|field| field.forces_replacement)
                .count(),
            1
        );
        assert_eq!(world.apply(&replaced).await.done.replace, 1);
        assert_eq!(subject.kind.read(&first).await, Lookup::Gone);
        world.destroy(&replaced).await;
        assert_eq!(world.fleet().await, []);
    });
}

#[test]
fn every_way_of_reading_agrees_and_shows_the_mark() {
    for_each_kind(async |world, subject| {
        world.apply(&subject.manifest("", "protect: true")).await;
        tokio::time::sleep(std::time::Duration::from_secs(60)).await;
        let (kind, mark) = (&subject.kind, Mark::new(&"shop".parse().unwrap(), &"it".parse().unwrap(), true));
        let listed = kind.list(None).await.unwrap().resources.remove(0);
        assert_eq!(listed.mark.as_ref(), Some(&mark));
        assert!(listed.spec.keys().all(|field| kind.schema().field(field).is_some()), "{listed:?}");
        assert!(listed.outputs.keys().all(|output| kind.schema().output(output).is_some()), "{listed:?}");
        assert_eq!(
            kind.find(std::slice::from_ref(&mark)).await.unwrap().resources,
            std::slice::from_ref(&listed)
        );
        let probes = [&listed.id, "99999", "../x"].map(|id| Probe::new(id, Some(mark.clone())));
        assert_eq!(kind.read_many(&probes).await, [Lookup::Present(listed), Lookup::Gone, Lookup::Gone]);
    });
}

#[test]
fn an_error_is_never_an_empty_list_or_a_resource_that_is_gone() {
    for_each_kind(async |world, subject| {
        world.apply(&subject.manifest("", "")).await;
        let id = world.item("it").await.id;
        for status in [200, 401, 403, 404, 500, 503] {
            subject.simulator.order(json!({"do": "clear_faults"}));
            subject
                .simulator
                .order(json!({"do": "fault", "request": "GET *", "effect": "error", "status": status}));
            assert!(subject.kind.list(None).await.is_err(), "{status}");
            assert!(matches!(subject.kind.read(&id).await, Lookup::Unknown(_)), "{status}");
        }
    });
}

#[test]
fn a_lost_reply_is_an_unknown_outcome_and_the_repeat_is_refused_as_taken() {
    for_each_kind(async |world, subject| {
        let declared =
            world.engine.loader().load_yaml(&subject.manifest("", "")).unwrap().resources()[0].clone();
        let spec = declared.resolve(&*subject.kind, |_| None).unwrap();
        let mark = Mark::new(&"shop".parse().unwrap(), &declared.address, false);
        subject
            .simulator
            .order(json!({"do": "fault", "request": "POST *", "effect": "lose_reply", "times": 1}));
        let first = subject.kind.create(&spec, &mark, None).await.unwrap();
        assert_eq!(subject.kind.send(&first).await.unwrap_err().class, ErrorClass::OutcomeUnknown);
        let second = subject.kind.create(&spec, &mark, first.claim.as_deref()).await.unwrap();
        assert_eq!(subject.kind.send(&second).await.unwrap_err().class, ErrorClass::Taken);
        assert_eq!(world.apply(&subject.manifest("", "")).await.done.adopt, 1);
    });
}

#[test]
fn its_mark_follows_a_move_and_a_change_of_protection() {
    for_each_kind(async |world, subject| {
        world.apply(&subject.manifest("", "")).await;
        let moved = |meta: &str| subject.manifest("", meta).replace("  it:", "  that:");
        world.apply(&moved("moved_from: it, protect: true")).await;
        world.lose_store();
        let item = world.item("that").await;
        assert!(item.protect && world.fleet().await.len() == 1);
        world.apply(&moved("")).await;
        assert_eq!(world.apply(&stack(&[])).await.done.delete, 1);
    });
}

#[test]
fn every_field_is_documented() {
    fn check(fields: &[drover_core::Field]) {
        for field in fields {
            assert!(field.description.ends_with('.'), "{}", field.name);
            check(field.shape.fields());
        }
    }
    for_each_kind(async |_, subject| {
        let schema = subject.kind.schema();
        check(&schema.fields);
        check(&schema.outputs);
        let page = format!(
            "{}/../../docs/{}.md",
            env!("CARGO_MANIFEST_DIR"),
            schema.kind.split('.').next().unwrap()
        );
        let page = std::fs::read_to_string(page).unwrap();
        schema
            .fields
            .iter()
            .chain(&schema.outputs)
            .for_each(|field| assert_has(&page, &format!("`{}`", field.example_name())));
    });
}
