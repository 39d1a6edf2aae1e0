//! What a drain stops, and when it ends.

use std::{collections::BTreeSet, time::Duration};

use serde_json::{Value, json};
use tokio::time::Instant;

use super::{Allocation, Region};

pub(super) struct Drain {
    pub(super) deadline: Option<Instant>,
    spares_system: bool,
    /// The allocations that were live when it was ordered. Nomad looks whether a drain is done only when it is ordered
    /// and when one of these ends, so work that was stopping already can make it hang.
    watched: BTreeSet<String>,
    /// Whether Nomad is to look.
    is_due: bool,
}

impl Drain {
    pub(super) fn note_end_of(&mut self, allocation: &Allocation) {
        self.is_due |= self.watched.remove(&allocation.id);
    }
}

impl Region {
    /// Carries out a request to the drain route of the node at `at`.
    pub(super) fn order_drain(&mut self, at: usize, body: &Value) {
        let (node, spec) = (&mut self.nodes[at], &body["DrainSpec"]);
        if !spec.is_object() {
            node.eligible |= body["MarkEligible"] == true;
            if node.drain.take().is_some() {
                node.last_drain["Status"] = "canceled".into();
            }
            return;
        }
        let deadline = match spec["Deadline"].as_u64() {
            None | Some(0) => None,
            Some(nanoseconds) => Some(Instant::now() + Duration::from_nanos(nanoseconds)),
        };
        node.last_drain = json!({"Status": "draining", "Meta": body["Meta"]});
        node.eligible = false;
        // The drainer takes no notice of an order that is the same as the one under way.
        if deadline.is_some() || node.drain.as_ref().is_none_or(|drain| drain.deadline.is_some()) {
            let live = self.allocations.iter().filter(|one| one.node == node.id && one.ends.is_none());
            node.drain = Some(Drain {
                deadline,
                spares_system: spec["IgnoreSystemJobs"] == true,
                watched: live.map(|one| one.id.clone()).collect(),
                is_due: true,
            });
        }
    }

    /// Stops the allocation at `at` for a drain. A service's replacement is placed in the same step, or not tied to it.
    fn evict(&mut self, at: usize, now: Instant) {
        self.stop(at, now);
        let one = &self.allocations[at];
        let (job, index, previous) =
            (self.jobs[&one.job.id].clone(), one.index, (one.id.clone(), one.node.clone()));
        let mut lost = one.job.stake();
        let seconds = one.starts.map_or(0, |starts| now.saturating_duration_since(starts).as_secs());
        let node = self.nodes.iter().find(|node| node.id == one.node).map(|node| node.client.name.clone());
        if job.is_service() && !self.place(&job, index, Some(previous), now) && job.migrate.is_some() {
            lost = Some(format!("the migrating disk of {}", job.id));
        }
        self.losses.extend(lost.map(|what| json!({"what": what, "node": node, "seconds": seconds})));
    }

    /// A drain moves a service one allocation at a time, and only while all the others run. It leaves batch work until
    /// its deadline, and takes system jobs last.
    pub(super) fn run_drains(&mut self, now: Instant) {
        for node in 0..self.nodes.len() {
            let Some(drain) = &mut self.nodes[node].drain else { continue };
            let (is_due, spares_system) = (std::mem::take(&mut drain.is_due), drain.spares_system);
            let is_late = drain.deadline.is_some_and(|deadline| deadline <= now);
            let id = self.nodes[node].id.clone();
            let is_done = is_due && self.allocations.iter().all(|one| one.node != id || one.job.is_system());
            for at in 0..self.allocations.len() {
                let one = &self.allocations[at];
                let job = &self.jobs[&one.job.id];
                let can_migrate = || self.live(job).filter(|other| other.is_running).count() >= job.count;
                let is_taken = if one.job.is_system() {
                    !spares_system && (is_done || is_late)
                } else {
                    is_late || (one.job.is_service() && can_migrate())
                };
                if one.node == id && one.ends.is_none() && is_taken {
                    self.evict(at, now);
                }
            }
            if is_done || is_late {
                self.index += 1;
                let node = &mut self.nodes[node];
                node.drain = None;
                node.last_drain["Status"] = "complete".into();
                node.modified = self.index;
            }
        }
    }
}
