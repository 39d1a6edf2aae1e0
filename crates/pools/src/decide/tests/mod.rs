//! Rounds on hand-made inputs, with no engine and no clock.

mod growing;
mod properties;
mod removing;

use std::sync::Arc;

use drover_core::{
    Record,
    scheduler::{
        Attribute, Capacity, Constraint, Host, Needs, Pin, PinKind, Reading, Role, Room, Scope, Service,
        Workload,
    },
    value::untyped,
};
use serde_json::{Value, json};

use super::*;
use crate::{
    census::{Machine, Presence},
    state::Profile,
};

const NODE_MEMORY: u64 = 4000;

/// An attribute that must have a value. With none, only the scheduler can judge it.
#[derive(Debug)]
struct Equals(&'static str, Option<&'static str>);

impl std::fmt::Display for Equals {
    fn fmt(&self, to: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(to, "the right {}", self.0)
    }
}

impl Constraint for Equals {
    fn check(&self, host: &dyn Host) -> Option<bool> {
        match host.read(self.0) {
            Reading::Unknown => None,
            reading => Some(reading == Reading::Is(self.1?)),
        }
    }
}

fn capacity(memory: u64, disk: u64) -> Capacity {
    Capacity {
        room: Room::new(4000, memory),
        cores: 2,
        core_speed: 2000,
        others: [("MiB of disk".to_owned(), disk)].into(),
    }
}

fn needs(name: &str, memory: u64) -> Needs {
    let request = Capacity { room: Room::new(100, memory), ..Capacity::default() };
    Needs { name: name.to_owned(), shape: name.to_owned(), request, ..Needs::default() }
}

fn port(number: u8) -> drover_core::scheduler::Claim {
    drover_core::scheduler::Claim { what: format!("port {number}"), counted_by: Some("addresses".to_owned()) }
}

fn pin(kind: PinKind) -> Pin {
    Pin { kind, what: format!("a pin of {kind:?}"), work: None }
}

/// A pool of two sources under a scheduler. Its members are `m0`, `m1` and so on, and so are their nodes.
struct Bench {
    pool: Pool,
    fate: Fate,
    census: Census,
    cluster: Cluster,
    is_blind: bool,
    state: State,
    memory: Memory,
    now: u64,
    /// All that was announced, and the latest round's waits.
    said: String,
}

impl Bench {
    /// `fields` override those of the pool, and `block` those of its scheduler's block.
    fn new(fields: Value, block: Value, members: usize) -> Self {
        let source = |size: u32| json!({"kind": "machine", "provider": "cloud", "spec": {"size": size}});
        let mut spec = untyped(json!({"max": 6, "cooldown": "60s", "sources": [source(1), source(2)]}));
        spec.insert(drover_core::scheduler::SchedulerBlocks::FIELDS[0].0.to_owned(), block);
        spec.extend(untyped(fields));
        let mut bench = Self {
            pool: Pool::parse(&spec).unwrap(),
            fate: Fate::Keep,
            census: Census::default(),
            cluster: Cluster::default(),
            is_blind: false,
            state: State { newest_node: Some(0), ..State::default() },
            memory: Memory::default(),
            now: 1_000_000,
            said: String::new(),
        };
        for _ in 0..members {
            let at = bench.add_machine(0);
            bench.join(at);
        }
        bench
    }

    fn add_machine(&mut self, source: usize) -> usize {
        let at = self.census.machines.len();
        let address = "workers".parse::<Address>().unwrap().with_member(&format!("m{at}-000000")).unwrap();
        let mut record =
            Record::new("shop".parse().unwrap(), address, "cloud".to_owned(), "machine".to_owned());
        record.name = format!("m{at}");
        record.id = Some(format!("{}", 100 + at));
        self.census.machines.push(Machine {
            record,
            claim: Claim::Recorded,
            presence: Presence::Running,
            source: Some(source),
            outdated: false,
            is_finished: true,
            busy: false,
            is_protected: false,
            billed_since: None,
        });
        at
    }

    fn join(&mut self, at: usize) -> &mut Node {
        let name = format!("m{at}");
        let attributes =
            [("node.unique.name".to_owned(), Attribute { value: name.clone(), scope: Scope::Node })];
        self.cluster.nodes.push(Node {
            id: name.clone(),
            name,
            eligible: true,
            seniority: at as u64 + 1,
            attributes: Arc::new(attributes.into()),
            capacity: capacity(NODE_MEMORY, 10_000),
            ..Node::default()
        });
        self.node(at)
    }

    fn node(&mut self, at: usize) -> &mut Node {
        self.cluster.nodes.iter_mut().find(|node| node.id == format!("m{at}")).unwrap()
    }

    fn set(&mut self, at: usize, name: &str, value: &str, scope: Scope) {
        Arc::make_mut(&mut self.node(at).attributes)
            .insert(name.to_owned(), Attribute { value: value.to_owned(), scope });
    }

    /// Puts one more instance of a service on the node at `at`.
    fn place(&mut self, at: usize, needs: Needs) {
        let service = Service { count: 0, quorum: 1, shape: needs.shape.clone() };
        self.cluster.services.entry(needs.name.clone()).or_insert(service).count += 1;
        let (usage, claims) = (needs.request.clone(), needs.claims.clone());
        let workload =
            Workload { role: Role::Service, usage, claims, needs: Arc::new(needs), ..Workload::default() };
        self.node(at).workloads.push(workload);
    }

    fn block(&mut self, count: u32, needs: Needs) {
        self.cluster.pending.push(Pending { count, needs: Arc::new(needs) });
    }

    fn scale(&mut self, size: u32, force: bool) {
        self.round();
        self.state.size = size;
        self.state.manual = true;
        self.state.force = force;
    }

    /// One round, a second after the last. The reads that it orders are answered.
    fn round(&mut self) -> Decision {
        self.now += 1;
        let (stack, address) = ("shop".parse().unwrap(), "workers".parse().unwrap());
        let view = View {
            stack: &stack,
            address: &address,
            pool: &self.pool,
            fate: self.fate,
            census: &self.census,
            cluster: Some(if self.is_blind { Err("no answer") } else { Ok(&self.cluster) }),
            neighbours: &Neighbours::default(),
            automatic: true,
            own_workload: None,
            now: self.now,
        };
        let mut pending = self.cluster.pending.clone();
        withhold_moving_work(&self.state, &self.cluster, &mut pending);
        let (decision, _) = decide(view, &mut self.state, &mut self.memory, &mut pending);
        for order in &decision.orders {
            match order {
                Order::Measure(at) => {
                    let guess =
                        Profile { capacity: capacity(4096, 1 << 40), attributes: None, is_firsthand: false };
                    self.state.templates.insert(self.pool.sources[*at].digest(), guess);
                }
                Order::Inspect(address) => {
                    let machine =
                        self.census.machines.iter().find(|one| one.record.address == *address).unwrap();
                    self.memory.inspections.insert(address.clone(), (self.now, machine.is_protected));
                }
                _ => {}
            }
        }
        for line in decision.events.iter().chain(&decision.waits) {
            if !self.said.contains(line) {
                self.said += &format!("{line}\n");
            }
        }
        decision
    }

    /// The writes of the first round within `seconds` that has any, such as `drain m1` or `create 0`.
    fn next_writes(&mut self, seconds: u64) -> Vec<String> {
        let name = |address: &Address| address.member().unwrap().split('-').next().unwrap().to_owned();
        let words = |order: &Order| match order {
            Order::Create(source) => Some(format!("create {source}")),
            Order::Delete { member, .. } => Some(format!("delete {}", name(member))),
            Order::Node { member, order, .. } => Some(match order {
                NodeOrder::Cordon => format!("cordon {}", name(member)),
                NodeOrder::Drain { deadline: None, .. } => format!("drain {}", name(member)),
                NodeOrder::Drain { deadline: Some(by), .. } => {
                    format!("drain {} by {}", name(member), by.as_secs())
                }
                NodeOrder::Restore { .. } => format!("restore {}", name(member)),
                NodeOrder::Purge => format!("purge {}", name(member)),
            }),
            _ => None,
        };
        for _ in 0..seconds {
            let writes: Vec<String> = self.round().orders.iter().filter_map(words).collect();
            if !writes.is_empty() {
                return writes;
            }
        }
        Vec::new()
    }

    /// Shows the drain of the node at `at` as complete, and returns the work that it has stopped.
    fn complete_drain(&mut self, at: usize) -> Vec<Workload> {
        let address = &self.census.machines[at].record.address;
        let tag = Some(format!("shop/{address}@{}", self.state.departures[address].began));
        let node = self.node(at);
        node.eligible = false;
        node.drain =
            Some(drover_core::scheduler::Drain { tag, state: drover_core::scheduler::DrainState::Complete });
        std::mem::take(&mut node.workloads)
    }

    #[track_caller]
    fn assert_said(&self, wanted: &str) {
        assert!(self.said.contains(wanted), "`{wanted}` is not in:\n{}", self.said);
    }
}

const NOTHING: [&str; 0] = [];
