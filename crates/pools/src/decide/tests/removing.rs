use drover_core::scheduler::Spread;

use super::*;

/// Two nodes, with one instance each.
fn two_nodes(first: Needs, second: Needs) -> Bench {
    let mut bench = Bench::new(json!({}), json!({}), 2);
    bench.place(0, first);
    bench.place(1, second);
    bench
}

#[test]
fn each_pin_gives_way_only_to_whoever_may_end_it() {
    // What goes out for the one member, by the pool itself, by `scale`, by force, in a roll, and in one with a deadline.
    for (kind, expected) in [
        (PinKind::Transfer, ["drain m0", "drain m0", "drain m0 by 900", "drain m0", "drain m0 by 30"]),
        (PinKind::Deployment, ["", "", "drain m0 by 900", "cordon m0", "drain m0 by 30"]),
        (PinKind::Batch, ["", "", "drain m0 by 900", "cordon m0", "drain m0 by 30"]),
        (PinKind::Disk, ["", "", "drain m0 by 900", "cordon m0", "cordon m0"]),
        (PinKind::Volume, ["", "", "drain m0 by 900", "cordon m0", "cordon m0"]),
        (PinKind::Keep, ["", "", "drain m0 by 900", "cordon m0", "cordon m0"]),
    ] {
        let found = [0, 1, 2, 3, 4].map(|case| {
            let block = if case == 4 { json!({"node_drain_deadline": "30s"}) } else { json!({}) };
            let mut bench = Bench::new(json!({}), block, 1);
            bench.node(0).pins.push(pin(kind));
            match case {
                0 => {}
                1 | 2 => bench.scale(0, case == 2),
                _ => {
                    bench.census.machines[0].outdated = true;
                    assert_eq!(bench.next_writes(2), ["create 0"]);
                    let new = bench.add_machine(0);
                    bench.join(new);
                }
            }
            bench.next_writes(200).join(", ")
        });
        assert_eq!(found, expected, "{kind:?}");
    }
}

#[test]
fn a_written_deadline_ends_the_wait_for_data_and_never_for_what_is_kept() {
    for (kind, expected) in [(PinKind::Volume, &["drain m0 by 30"][..]), (PinKind::Keep, &[])] {
        let mut bench = Bench::new(json!({"min": 1, "max": 1}), json!({"node_drain_deadline": "30s"}), 2);
        bench.census.machines[0].outdated = true;
        bench.node(0).pins.push(pin(kind));
        assert_eq!(bench.next_writes(5), ["cordon m0"]);
        bench.node(0).eligible = false;
        assert_eq!(bench.next_writes(28), NOTHING);
        assert_eq!(bench.next_writes(100), expected);
        assert_eq!(bench.said.contains("m0 is deleted though it has a pin"), kind == PinKind::Volume);
    }
}

#[test]
fn work_that_cannot_share_a_node_keeps_both() {
    let with = |edit: fn(&mut Needs)| {
        let mut needs = needs("web", 100);
        edit(&mut needs);
        needs
    };
    for (work, cause) in [
        (with(|needs| needs.request.room.memory = 2500), "2500 MiB of memory, with 1500 free"),
        (with(|needs| needs.request.cores = 2), "2 cores, with 0 free"),
        (with(|needs| needs.request.others = capacity(0, 6000).others), "6000 MiB of disk, with 4000 free"),
        (with(|needs| needs.claims.push(port(80))), "port 80"),
        (with(|needs| needs.constraints.push(Arc::new(Equals("rack", Some("c"))))), "the right rack"),
        (
            with(|needs| {
                needs.spreads.push(Spread { group: "web".into(), attribute: "rack".into(), limit: 1 })
            }),
            "a value of rack that has fewer than 1",
        ),
    ] {
        let mut bench = two_nodes(work.clone(), work);
        bench.set(0, "rack", "a", Scope::Label);
        bench.set(1, "rack", "b", Scope::Label);
        bench.node(0).capacity.others.insert("addresses".to_owned(), 2);
        assert_eq!(bench.next_writes(200), NOTHING, "{cause}");
        bench.scale(1, false);
        assert_eq!(bench.next_writes(5), NOTHING, "{cause}");
        bench.assert_said(&format!("would fit nowhere else: on m0 it needs {cause}"));
    }
}

#[test]
fn work_with_data_moves_only_where_it_is_sure_to_fit() {
    for (carries_data, expected) in [(false, &["drain m1"][..]), (true, &[])] {
        let work =
            Needs { carries_data, constraints: vec![Arc::new(Equals("gpu", None))], ..needs("web", 100) };
        assert_eq!(two_nodes(work.clone(), work).next_writes(200), expected);
    }
}

#[test]
fn work_with_data_must_have_a_place_wherever_the_rest_of_its_node_lands() {
    for (carries_data, expected) in [(false, &["drain m2"][..]), (true, &[])] {
        let mut bench = Bench::new(json!({}), json!({}), 3);
        for (at, memory) in [(0, 3000), (1, 2000)] {
            bench.place(at, needs("fixed", memory));
            bench.node(at).pins.push(pin(PinKind::Keep));
        }
        bench.place(2, needs("small", 1000));
        bench.place(2, Needs { carries_data, ..needs("queue", 2000) });
        assert_eq!(bench.next_writes(200), expected);
    }
}

#[test]
fn data_keeps_its_node_while_its_work_waits_to_be_started_again() {
    for kind in [Some(PinKind::Volume), Some(PinKind::Disk), None] {
        let mut bench = Bench::new(json!({}), json!({}), 1);
        bench.place(0, Needs { carries_data: kind.is_none(), ..needs("db", 100) });
        bench.node(0).pins.extend(kind.map(|kind| Pin { work: Some("db".to_owned()), ..pin(kind) }));
        bench.round();
        bench.node(0).workloads.clear();
        bench.node(0).pins.clear();
        assert_eq!(bench.next_writes(4000), NOTHING, "{kind:?}");
        bench.cluster.services.clear();
        assert_eq!(bench.next_writes(200), ["drain m0"], "{kind:?}");
    }
}

#[test]
fn a_volume_is_given_up_only_if_its_work_was_seen_to_be_moved() {
    for (was_blind, expected) in [(false, &["drain m1"][..]), (true, &[])] {
        let mut bench = two_nodes(needs("web", 100), needs("db", 100));
        bench.node(0).pins.push(pin(PinKind::Keep));
        bench.node(1).pins.push(Pin { work: Some("db".to_owned()), ..pin(PinKind::Volume) });
        bench.round();
        bench.is_blind = was_blind;
        bench.round();
        bench.is_blind = false;
        let moved = bench.node(1).workloads.remove(0);
        bench.node(0).workloads.push(moved);
        bench.node(1).pins.clear();
        assert_eq!(bench.next_writes(200), expected);
    }
}

#[test]
fn a_service_that_the_scheduler_would_not_move_is_not_drained() {
    let mut bench = two_nodes(needs("web", 100), needs("web", 100));
    bench.cluster.services.insert("web".to_owned(), Service { count: 3, quorum: 3, ..Service::default() });
    bench.scale(1, false);
    assert_eq!(bench.next_writes(200), NOTHING);
    bench.assert_said("moves none with fewer than 3");
}

#[test]
fn a_source_above_its_max_costs_one_new_machine_at_a_time() {
    let mut bench = two_nodes(needs("web", 3000), needs("web", 3000));
    bench.pool.sources[0].max = Some(1);
    assert_eq!(bench.next_writes(5), ["create 1"]);
    bench.add_machine(1);
    assert_eq!(bench.next_writes(100), NOTHING);
}

#[test]
fn a_delete_that_was_cut_off_does_not_go_on_under_a_node_that_has_joined_since() {
    let mut bench = Bench::new(json!({"min": 1, "max": 1}), json!({}), 0);
    bench.add_machine(0);
    assert_eq!(bench.next_writes(700), ["delete m0"]);
    bench.census.machines[0].record.unfinished =
        Some(drover_core::Unfinished::new(drover_core::Action::Delete, None, Vec::new()));
    bench.join(0);
    assert_eq!(bench.next_writes(700), NOTHING);
}

#[test]
fn an_only_instance_moves_only_if_no_other_node_can_go() {
    let mut bench = Bench::new(json!({"min": 2}), json!({}), 3);
    bench.place(0, needs("web", 900));
    bench.place(1, needs("web", 1000));
    bench.place(2, needs("db", 100));
    assert_eq!(bench.next_writes(200), ["drain m0"]);
    assert!(!bench.said.contains("will be down"));

    let mut bench = two_nodes(needs("web", 900), needs("db", 100));
    assert_eq!(bench.next_writes(200), ["drain m1"]);
    bench.assert_said("the only instance of db will be down for a moment");
}

#[test]
fn a_machine_goes_only_once_its_work_runs_and_its_data_has_arrived() {
    let mut bench = two_nodes(needs("web", 900), needs("db", 100));
    bench.node(1).workloads[0].is_healthy = true;
    assert_eq!(bench.next_writes(200), ["drain m1"]);
    let mut moved = bench.complete_drain(1).remove(0);
    moved.state = WorkloadState::Starting;
    moved.is_healthy = false;
    bench.node(0).workloads.push(moved);
    assert_eq!(bench.next_writes(100), NOTHING);
    bench.node(0).workloads[1].state = WorkloadState::Running;
    assert_eq!(bench.next_writes(100), NOTHING);
    bench.node(0).workloads[1].is_healthy = true;
    bench.node(1).pins.push(pin(PinKind::Transfer));
    assert_eq!(bench.next_writes(100), NOTHING);
    bench.node(1).pins.clear();
    assert_eq!(bench.next_writes(20), ["delete m1"]);
}

#[test]
fn blocked_work_gets_its_node_back_and_is_left_alone_until_something_changes() {
    let mut bench = two_nodes(needs("web", 900), Needs { carries_data: true, ..needs("db", 100) });
    assert_eq!(bench.next_writes(200), ["drain m1"]);
    let moved = bench.complete_drain(1);
    bench.block(1, needs("db", 100));
    assert_eq!(bench.next_writes(10), ["restore m1"]);
    bench.node(1).eligible = true;
    bench.node(1).workloads = moved;
    bench.cluster.pending.clear();
    bench.memory = Memory::default();
    assert_eq!(bench.next_writes(5000), NOTHING);
    bench.cluster.services.get_mut("web").unwrap().shape = "another".to_owned();
    assert_eq!(bench.next_writes(200), ["drain m1"]);
}

#[test]
fn only_a_service_that_has_grown_calls_off_its_own_drain() {
    for (count, is_recalled) in [(1, false), (2, true)] {
        let mut bench = two_nodes(needs("web", 900), needs("db", 100));
        assert_eq!(bench.next_writes(200), ["drain m1"]);
        bench.node(0).capacity.room.memory = 900;
        bench.cluster.services.get_mut("db").unwrap().count = count;
        bench.block(1, needs("db", 100));
        for _ in 0..3 {
            assert!(!bench.next_writes(1).iter().any(|write| write.starts_with("create")));
        }
        assert_eq!(bench.said.contains("keep m1 after all"), is_recalled);
    }
}

#[test]
fn work_that_fails_in_its_new_place_gets_its_node_back() {
    let mut bench = two_nodes(needs("web", 900), needs("db", 100));
    assert_eq!(bench.next_writes(200), ["drain m1"]);
    bench.complete_drain(1);
    assert_eq!(bench.next_writes(10), ["restore m1"]);
    bench.assert_said("db failed when it was drained");
}

#[test]
fn the_volume_of_a_recurring_job_is_kept_between_its_runs() {
    let mut bench = Bench::new(json!({}), json!({}), 1);
    bench.cluster.recurring.insert("nightly".to_owned());
    bench.node(0).pins.push(Pin { work: Some("nightly".to_owned()), ..pin(PinKind::Volume) });
    bench.round();
    bench.node(0).pins.clear();
    assert_eq!(bench.next_writes(1000), NOTHING);
    bench.cluster.recurring.clear();
    assert_eq!(bench.next_writes(200), ["drain m0"]);
}

#[test]
fn a_member_that_had_joined_is_never_deleted_for_having_no_node() {
    let mut bench = Bench::new(json!({"min": 1}), json!({}), 1);
    bench.round();
    bench.cluster.nodes.clear();
    assert_eq!(bench.next_writes(2000), NOTHING);
    bench.assert_said("m0 is unknown and is kept");
}

#[test]
fn a_machine_with_no_node_goes_only_if_it_is_known_never_to_have_joined() {
    for (is_watched, has_stranger, expected) in
        [(true, false, "delete m0"), (false, false, ""), (true, true, "")]
    {
        let mut bench = Bench::new(json!({}), json!({"node_attribute": "meta.misspelt"}), 0);
        bench.state.newest_node = is_watched.then_some(0);
        bench.add_machine(0);
        if has_stranger {
            bench.join(0);
        }
        assert_eq!(bench.next_writes(2000).join(""), expected, "{is_watched} {has_stranger}");
    }
}

#[test]
fn a_machine_that_is_down_goes_after_its_replacement_has_joined_unless_it_has_data() {
    for (has_data, expected) in [(false, &["delete m0"][..]), (true, &[])] {
        let mut bench = Bench::new(json!({"min": 3, "max": 3}), json!({}), 3);
        bench.place(0, needs("db", 100));
        if has_data {
            bench.node(0).pins.push(Pin { work: Some("db".to_owned()), ..pin(PinKind::Volume) });
        }
        bench.round();
        *bench.node(0) =
            Node { state: NodeState::Down, workloads: Vec::new(), pins: Vec::new(), ..bench.node(0).clone() };
        assert_eq!(bench.next_writes(599), NOTHING);
        assert_eq!(bench.next_writes(5), ["create 0"]);
        let new = bench.add_machine(0);
        bench.memory = Memory::default();
        assert_eq!(bench.next_writes(300), NOTHING);
        bench.join(new);
        assert_eq!(bench.next_writes(2000), expected);
    }
}

#[test]
fn nodes_that_fall_silent_together_are_kept_also_once_they_are_replaced() {
    let mut bench = Bench::new(json!({"min": 3, "disruption_budget": 2}), json!({}), 3);
    bench.round();
    bench.node(0).state = NodeState::Down;
    bench.node(1).state = NodeState::Down;
    assert_eq!(bench.next_writes(700), ["create 0", "create 0"]);
    bench.assert_said("it has stopped deleting, since 2 of its 3 machines have fallen silent");
    for at in [bench.add_machine(0), bench.add_machine(0)] {
        bench.join(at);
    }
    assert_eq!(bench.next_writes(2000), NOTHING);
    bench.state.removals.insert(bench.census.machines[1].record.address.clone());
    bench.state.force = true;
    assert_eq!(bench.next_writes(5), ["delete m1"]);
}

#[test]
fn a_destroy_passes_every_pin_and_no_protection() {
    let mut bench = Bench::new(json!({}), json!({}), 2);
    bench.node(0).pins.push(pin(PinKind::Keep));
    bench.census.machines[1].is_protected = true;
    bench.fate = Fate::Delete;
    assert_eq!(bench.next_writes(5), ["drain m0 by 900"]);
    bench.assert_said("m0 is deleted though it has a pin of Keep");
    bench.assert_said("m1 has its provider's delete protection");
}
