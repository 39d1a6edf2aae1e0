//! What every kind of every provider must do. A kind with no sample here fails the suite.

use std::sync::Arc;

use drover_core::{
    ErrorClass, Kind, Lookup, Mark, Probe, Provider, TaskState,
    ownership::{Provenance, provenance},
};
use drover_sim::Simulator;
use serde_json::json;

use crate::support::*;

type Entry = Box<dyn Fn(&str, &str) -> String>;

/// A kind's manifest entry, with spec fields that change it in place and, if any do, that replace it.
struct Sample {
    entry: Entry,
    update: String,
    replacement: Option<String>,
}

fn sample(kind: &str) -> Sample {
    let (update, replacement) = match kind {
        "hetzner.server" => ("labels: { a: b }", Some("image: debian-13".to_owned())),
        "hetzner.ssh_key" => ("name: renamed", Some(format!("public_key: \"{KEY_B}\""))),
        "hetzner.network" => ("ip_range: 10.0.0.0/8", Some("ip_range: 10.0.0.0/20".to_owned())),
        "hetzner.firewall" => ("rules: []", None),
        "hetzner.placement_group" => ("name: renamed", None),
        "hetzner.volume" => ("protection: true", Some("location: nbg1".to_owned())),
        "hetzner.floating_ip" => ("description: front", Some("type: ipv6".to_owned())),
        "hetzner.load_balancer" => ("algorithm: least_connections", Some("location: nbg1".to_owned())),
        "proxmox.lxc" | "proxmox.vm" => ("memory: 4096", Some("vmid: 777".to_owned())),
        "metal.device" => ("description: rack, tags: [a]", Some("plan: c3.medium.x86".to_owned())),
        "metal.ip_reservation" => ("details: front", Some("quantity: 2".to_owned())),
        other => panic!("add a conformance sample for {other}"),
    };
    let kind = kind.to_owned();
    let entry = move |spec: &str, meta: &str| match kind.split('.').nth(1).unwrap() {
        "server" => server("it", spec, meta),
        "ssh_key" => key("it", spec, meta),
        "lxc" => container("it", spec, meta),
        "vm" => vm("it", spec, meta),
        other if kind.starts_with("metal") => metal(other, "it", spec, meta),
        other => hetzner(other, "it", spec, meta),
    };
    Sample { entry: Box::new(entry), update: update.to_owned(), replacement }
}

struct Subject {
    kind: Arc<dyn Kind>,
    simulator: Simulator,
    sample: Sample,
}

impl Subject {
    fn manifest(&self, spec: &str, meta: &str) -> String {
        stack(&[(self.sample.entry)(spec, meta)])
    }
}

fn for_each_kind(check: impl AsyncFn(&mut World, &Subject)) {
    let subjects = |world: &World| -> Vec<Subject> {
        let providers = [
            (world.hetzner().kinds(), &world.cloud),
            (world.proxmox().kinds(), &world.office),
            (world.equinix().kinds(), &world.metal),
        ];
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
            if subject.kind.schema().kind.starts_with("metal") {
                world.add_metal();
            }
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

        world.apply(&subject.manifest("", "").replace("/16", "/8")).await;
        let Some(replacement) = &subject.sample.replacement else {
            world.destroy(&stack(&[])).await;
            return assert_eq!(subject.kind.read(&first).await, Lookup::Gone);
        };
        let replaced = subject.manifest(replacement, "");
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
        // Metal shows a device for a while after it has agreed to delete it.
        pass(5).await;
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
        let read = listed.mark.as_ref().unwrap();
        assert!(read.same_owner(&mark) && read.protect() && read.version() == 2, "{read:?}");
        assert_eq!(provenance(&listed), Some(Provenance::Original));
        assert!(listed.spec.keys().all(|field| kind.schema().field(field).is_some()), "{listed:?}");
        assert!(listed.outputs.keys().all(|output| kind.schema().output(output).is_some()), "{listed:?}");
        assert_eq!(kind.find(std::slice::from_ref(&mark)).await.unwrap().resources[0], listed);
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
        // Metal's API takes nothing unique.
        if subject.kind.schema().kind.starts_with("metal.") {
            return assert_eq!(world.apply_with(&subject.manifest("", ""), &take_over()).await.done.adopt, 1);
        }
        let second = subject.kind.create(&spec, &mark, first.claim.as_deref()).await.unwrap();
        let refusal = match subject.kind.send(&second).await {
            Err(error) => error,
            // A clone finds it out only in its task.
            Ok(receipt) => {
                pass(30).await;
                let TaskState::Failed(error) =
                    world.proxmox().poll(&receipt.tasks).await.unwrap().remove(0).1
                else {
                    panic!()
                };
                error
            }
        };
        assert_eq!(refusal.class, ErrorClass::Taken);
        assert_eq!(world.apply_with(&subject.manifest("", ""), &take_over()).await.done.adopt, 1);
    });
}

#[test]
fn a_create_that_arrives_after_its_connection_broke_is_not_made_twice() {
    for restart in [false, true] {
        for_each_kind(async |world, subject| {
            subject
                .simulator
                .order(json!({"do": "fault", "request": "POST *", "effect": "arrive_late", "times": 1}));
            if restart {
                world.cut(&subject.manifest("", ""), 600, false).await;
            }
            world.apply(&subject.manifest("", "")).await;
            pass(30).await;
            assert_eq!(world.fleet().await.len(), 1);
        });
    }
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
        world.apply_with(&moved("protect: false"), &take_over()).await;
        assert_eq!(world.apply(&stack(&[])).await.done.delete, 1);
    });
}

#[test]
fn it_is_exported_and_adopted_with_one_write_and_no_change() {
    for_each_kind(async |world, subject| {
        world.apply(&subject.manifest(&subject.sample.update, "")).await;
        let mut release = drover_actors::Release::default();
        release.resources = vec!["it".to_owned()];
        let plan = world.engine.plan_release(&release).await.unwrap();
        assert!(world.run(&plan).await.unwrap().is_success());
        let before = world.fleet().await.remove(0);
        assert!(!before.managed);

        let export = world.engine.export(&Default::default(), None).await.unwrap().manifest;
        world.forget_requests();
        assert_eq!(world.apply(&export).await.done.adopt, 1, "{export}");
        assert_eq!((world.writes().len(), world.fleet().await.remove(0).spec), (1, before.spec), "{export}");
    });
}

#[test]
fn a_change_by_another_is_drift_that_an_apply_undoes() {
    for_each_kind(async |world, subject| {
        let (field, value) = if subject.kind.schema().field("labels").is_some() {
            ("labels", "{ a: b }")
        } else {
            ("tags", "b")
        };
        let manifest = subject.manifest(&format!("{field}: {value}"), "");
        world.apply(&manifest).await;
        let item = world.item("it").await;
        let id: u64 = item.id.parse().unwrap_or_default();
        if item.provider == "metal" {
            let tags = ["c", "drover/mark=1", "drover/stack=shop", "drover/address=it"];
            world.metal.order(json!({"do": "edit", "id": item.id, "fields": {"tags": tags}}));
        } else if field == "tags" {
            world.office.order(json!({"do": "edit", "vmid": id, "config": {"tags": "c"}}));
        } else {
            let path = format!("/v1/{}s/{id}", item.kind.trim_start_matches("hetzner."));
            let reply = world.outside(&format!("GET {path}"), json!(null)).await;
            let mut labels = reply.as_object().unwrap().values().next().unwrap()["labels"].clone();
            labels["a"] = "c".into();
            world.outside(&format!("PUT {path}"), json!({"labels": labels})).await;
        }
        assert!(world.item("it").await.drifted);
        assert_eq!(world.apply(&manifest).await.done.update, 1);
        assert!(!world.item("it").await.drifted);
    });
}

#[test]
fn a_crash_at_any_moment_leaves_exactly_one() {
    for lose_store in [false, true] {
        for moment in (0..7000).step_by(233).chain([60, 110, 160]) {
            for_each_kind(async |world, subject| {
                let manifest = subject.manifest(&subject.sample.update, "");
                world.cut(&manifest, moment, lose_store).await;
                world.apply(&manifest).await;
                assert_eq!(
                    (world.fleet().await.len(), subject.simulator.count("DELETE *")),
                    (1, 0),
                    "{moment} {lose_store}"
                );
            });
        }
    }
}

#[test]
fn the_reference_page_is_what_the_schemas_give() {
    fn check(fields: &[drover_core::Field]) {
        for field in fields {
            assert!(field.description.ends_with('.'), "{}", field.name);
            check(field.shape.fields());
        }
    }
    for_each_kind(async |_, subject| {
        check(&subject.kind.schema().fields);
        check(&subject.kind.schema().outputs);
    });
    let page = Sandbox::new().ok("schema --markdown").stdout;
    assert!(page == include_str!("../docs/kinds.md"), "docs/kinds.md is stale; run `just docs`");
}
