use super::*;

fn creates(source: usize, count: usize) -> Vec<String> {
    vec![format!("create {source}"); count]
}

/// A pool at zero that has watched a machine of its first source join, and then `after`.
fn seen(after: impl FnOnce(&mut Bench)) -> Bench {
    let mut bench = Bench::new(json!({}), json!({}), 0);
    bench.pool.sources.truncate(1);
    bench.add_machine(0);
    bench.round();
    bench.join(0);
    bench.set(0, "rack", "a", Scope::Label);
    bench.round();
    after(&mut bench);
    bench.round();
    bench.census.machines.clear();
    bench.cluster.nodes.clear();
    bench
}

fn needing(attribute: &'static str, value: Option<&'static str>) -> Needs {
    Needs { constraints: vec![Arc::new(Equals(attribute, value))], ..needs("web", 3000) }
}

#[test]
fn it_orders_all_for_what_is_certain_one_for_what_is_not_and_none_for_what_cannot_run() {
    let cores = |cores: u64| Needs { request: Capacity { cores, ..Capacity::default() }, ..needs("web", 0) };
    for (work, expected, cause) in [
        (needs("web", 3000), 4, ""),
        (needs("web", 1900), 2, ""),
        (Needs { claims: vec![port(80)], ..needs("web", 10) }, 4, ""),
        (cores(1), 2, ""),
        (needing("rack", Some("a")), 4, ""),
        (needing("gpu", None), 1, "one machine is tried before the rest"),
        (needs("web", 4001), 0, "it needs 4001 MiB of memory, with 4000 free"),
        (cores(4), 0, "it needs 4 cores, with 2 free"),
        (needing("rack", Some("b")), 0, "it needs the right rack"),
    ] {
        let mut bench = seen(|_| {});
        bench.block(4, work);
        assert_eq!(bench.next_writes(20), creates(0, expected), "{cause}");
        bench.assert_said(cause);
    }
}

#[test]
fn a_node_with_two_addresses_has_each_port_twice() {
    let mut bench = seen(|bench| bench.node(0).capacity.others.extend([("addresses".to_owned(), 2)]));
    bench.block(4, Needs { claims: vec![port(80)], ..needs("web", 10) });
    assert_eq!(bench.next_writes(20), creates(0, 2));
}

#[test]
fn the_daemons_of_today_get_their_share_and_those_of_yesterday_do_not() {
    let mut bench = seen(|bench| {
        bench.place(0, needs("agent", 1270));
        bench.node(0).workloads[0].role = Role::Daemon;
    });
    bench.cluster.daemons.push(Arc::new(needs("agent", 1270)));
    bench.block(1, needs("web", 3000));
    assert_eq!(bench.next_writes(20), NOTHING);
    assert_eq!(bench.round().refused, 1);
    bench.cluster.daemons.clear();
    assert_eq!(bench.next_writes(20), creates(0, 1));
}

#[test]
fn a_label_that_was_changed_on_one_node_refuses_no_work() {
    let mut bench = seen(|bench| bench.set(0, "rack", "under repair", Scope::Label));
    bench.block(4, needing("rack", Some("a")));
    assert_eq!(bench.next_writes(20), creates(0, 1));
}

#[test]
fn the_rest_is_ordered_once_the_first_machine_has_taken_some() {
    for work in [needs("web", 3000), needing("gpu", None)] {
        let mut bench = Bench::new(json!({}), json!({}), 0);
        bench.block(4, work.clone());
        assert_eq!(bench.next_writes(20), creates(0, 1));
        bench.add_machine(0);
        assert_eq!(bench.next_writes(100), NOTHING);
        bench.join(0);
        bench.place(0, work);
        bench.cluster.pending[0].count = 3;
        assert_eq!(bench.next_writes(2), creates(0, 3));
    }
}

#[test]
fn each_source_gets_one_trial_of_work_that_cannot_run_and_no_restart_gives_it_another() {
    let mut bench = Bench::new(json!({"cooldown": "1h"}), json!({}), 0);
    bench.block(4, needing("gpu", None));
    for source in 0..2 {
        assert_eq!(bench.next_writes(200), creates(source, 1));
        let at = bench.add_machine(source);
        bench.next_writes(20);
        bench.join(at);
    }
    assert_eq!(bench.next_writes(200), NOTHING);
    bench.assert_said("did not place it on an idle one, and it needs the right gpu");
    bench.census.machines.clear();
    bench.cluster.nodes.clear();
    bench.memory = Memory::default();
    bench.state = serde_json::from_value(json!(bench.state)).unwrap();
    assert_eq!(bench.next_writes(5000), NOTHING);
    assert_eq!(bench.round().refused, 4);
}

#[test]
fn a_trial_that_is_of_no_use_makes_way_at_the_max() {
    let mut bench = Bench::new(json!({"max": 1}), json!({}), 0);
    bench.block(1, needing("rack", Some("b")));
    assert_eq!(bench.next_writes(20), creates(0, 1));
    bench.add_machine(0);
    bench.round();
    bench.join(0);
    assert_eq!(bench.next_writes(200), ["drain m0"]);
}
