use proptest::{
    collection::vec,
    option,
    prelude::*,
    sample::select,
    test_runner::{Config, RngSeed},
};

use super::{
    super::fit::{Bin, Remainder, Spreads},
    *,
};

/// An instance's memory, and the port that it claims.
type Work = (u64, Option<u8>);

#[derive(Debug, Clone)]
struct Sketch {
    state: NodeState,
    eligible: bool,
    pin: Option<PinKind>,
    is_protected: bool,
    is_outdated: bool,
    work: Vec<Work>,
}

fn work() -> impl Strategy<Value = Work> {
    (100..1300_u64, option::weighted(0.3, 0..2_u8))
}

fn sketch() -> impl Strategy<Value = Sketch> {
    let states =
        [NodeState::Ready, NodeState::Ready, NodeState::Ready, NodeState::Down, NodeState::Disconnected];
    let pins = [PinKind::Batch, PinKind::Disk, PinKind::Volume, PinKind::Keep];
    let chance = proptest::bool::weighted;
    let parts = (select(states.to_vec()), chance(0.9), option::weighted(0.3, select(pins.to_vec())));
    (parts, chance(0.15), chance(0.2), vec(work(), 0..4)).prop_map(
        |((state, eligible, pin), is_protected, is_outdated, work)| Sketch {
            state,
            eligible,
            pin,
            is_protected,
            is_outdated,
            work,
        },
    )
}

fn needs_of(name: String, (memory, number): Work) -> Needs {
    Needs { claims: number.map(port).into_iter().collect(), ..needs(&name, memory) }
}

fn bench(sketches: &[Sketch], fields: Value) -> Bench {
    let mut bench = Bench::new(fields, json!({}), sketches.len());
    for (at, sketch) in sketches.iter().enumerate() {
        let running = if sketch.state == NodeState::Down { &[][..] } else { &sketch.work };
        for (number, work) in running.iter().enumerate() {
            bench.place(at, needs_of(format!("job {at} {number}"), *work));
        }
        bench.census.machines[at].is_protected = sketch.is_protected;
        bench.census.machines[at].outdated = sketch.is_outdated;
        let node = bench.node(at);
        node.state = sketch.state;
        node.eligible = sketch.eligible;
        node.pins.extend(sketch.pin.map(pin));
    }
    bench
}

/// Whether each piece of `work` can be given one of the `hosts`, each its free memory and its ports, by trying all ways.
fn has_packing(work: &[Work], hosts: &mut [(u64, Vec<u8>)]) -> bool {
    let Some(((memory, port), rest)) = work.split_first() else { return true };
    (0..hosts.len()).any(|at| {
        let before = hosts[at].clone();
        if before.0 < *memory || port.is_some_and(|port| before.1.contains(&port)) {
            return false;
        }
        hosts[at].0 -= memory;
        hosts[at].1.extend(port);
        let is_found = has_packing(rest, hosts);
        hosts[at] = before;
        is_found
    })
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(13), failure_persistence: None, ..Config::default() })]

    #[test]
    fn without_force_nothing_that_is_kept_or_silent_is_drained_or_deleted(
        sketches in vec(sketch(), 1..6),
        size in option::of(0..4_u32),
    ) {
        let mut bench = bench(&sketches, json!({"cooldown": "2s", "join_timeout": "3s", "disruption_budget": 2}));
        if let Some(size) = size {
            bench.scale(size, false);
        }
        for _ in 0..12 {
            for write in bench.next_writes(1).iter().filter(|write| write.starts_with('d')) {
                let sketch = &sketches[write.rsplit_once(" m").unwrap().1.parse::<usize>().unwrap()];
                prop_assert!(sketch.pin.is_none() && !sketch.is_protected, "{write}");
                let expected = if write.starts_with("drain") { NodeState::Ready } else { NodeState::Down };
                prop_assert_eq!(sketch.state, expected, "{}", write);
            }
        }
    }

    #[test]
    fn a_pool_that_is_blind_or_paused_touches_no_machine(sketches in vec(sketch(), 1..6), is_paused: bool, force: bool) {
        let mut bench = bench(&sketches, json!({"cooldown": "2s", "join_timeout": "3s"}));
        bench.is_blind = !is_paused;
        bench.state.paused = is_paused;
        bench.scale(0, force);
        prop_assert_eq!(bench.next_writes(12), NOTHING);
    }

    #[test]
    fn blocked_work_never_takes_a_pool_past_its_max_and_the_budget_of_a_roll(
        sketches in vec(sketch(), 0..5),
        blocked in vec((1..9_u32, work()), 1..4),
    ) {
        let mut bench = bench(&sketches, json!({"max": 5, "scale_out_cooldown": "0s"}));
        for (at, (count, work)) in blocked.into_iter().enumerate() {
            bench.block(count, needs_of(format!("new {at}"), work));
        }
        for _ in 0..20 {
            for order in bench.round().orders {
                if let Order::Create(source) = order {
                    bench.add_machine(source);
                }
            }
            let staying = bench.census.machines.len() - bench.state.departures.len();
            prop_assert!(staying <= 5 + usize::from(sketches.iter().any(|sketch| sketch.is_outdated)));
        }
    }

    #[test]
    fn the_work_of_the_nodes_that_are_taken_away_can_really_be_packed_on_the_rest(sketches in vec(sketch(), 2..6)) {
        let bench = bench(&sketches, json!({}));
        let mut rest = Remainder::new(&bench.cluster.nodes);
        let is_gone: Vec<bool> = bench.cluster.nodes.iter().map(|node| rest.remove(node).is_ok()).collect();
        let (mut moving, mut hosts) = (Vec::new(), Vec::new());
        for (sketch, is_gone) in sketches.iter().zip(is_gone).filter(|(sketch, _)| sketch.state != NodeState::Down) {
            if is_gone {
                moving.extend(&sketch.work);
            } else if sketch.state == NodeState::Ready && sketch.eligible {
                let used: u64 = sketch.work.iter().map(|(memory, _)| memory).sum();
                hosts.push((NODE_MEMORY - used, sketch.work.iter().filter_map(|(_, port)| *port).collect()));
            }
        }
        prop_assert!(has_packing(&moving, &mut hosts));
    }

    #[test]
    fn a_bin_takes_as_many_as_its_scarcest_resource_allows(memory in 1..5000_u64, disk in 1..12_000_u64, count in 0..50_u32) {
        let node = Node { capacity: capacity(NODE_MEMORY, 10_000), ..Node::default() };
        let mut work = needs("web", memory);
        work.request.others = capacity(0, disk).others;
        let expected = (NODE_MEMORY / memory).min(10_000 / disk).min(40).min(count.into());
        prop_assert_eq!(u64::from(Bin::of(&node).take(&work, count, &mut Spreads::default())), expected);
    }
}
