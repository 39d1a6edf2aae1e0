//! Checks that drained work comes to run elsewhere, and remembers when it has not. This holds whatever the fit has missed.

use std::collections::BTreeMap;

use drover_core::scheduler::{Cluster, Node, Pending, Scope};
use sha2::{Digest, Sha256};

use super::Round;
use crate::state::{Departure, FailedMove, Moved, Situation, Stage, State, Why};

/// The longest pause after moves that have failed in a row.
const LONGEST_PAUSE: u64 = 24 * 3600;

/// Takes out of `pending` what the drains in `state` have displaced. If that blocks it gets its node back, so no pool
/// is to order a machine for it.
pub(crate) fn withhold_moving_work(state: &State, cluster: &Cluster, pending: &mut [Pending]) {
    let is_checked =
        |one: &&Departure| !one.is_forced() && matches!(one.stage, Stage::Draining | Stage::Restoring);
    for (name, moved) in
        state.departures.values().filter(is_checked).flat_map(|one| one.work.iter().flatten())
    {
        // Only what the service wants beyond the instances that it had is new demand. Its live instances are no measure
        // of that, since a survey may show one as running and its replacement as blocked.
        let growth =
            cluster.services.get(name).map_or(0, |service| service.count.saturating_sub(moved.total));
        let blocked: u32 =
            pending.iter().filter(|work| work.needs.name == *name).map(|work| work.count).sum();
        let mut displaced = moved.here.min(blocked.saturating_sub(growth));
        for work in pending.iter_mut().filter(|work| work.needs.name == *name) {
            let withheld = work.count.min(displaced);
            work.count -= withheld;
            displaced -= withheld;
        }
    }
}

fn digest(text: String) -> u32 {
    Sha256::digest(text).iter().take(4).fold(0, |number, byte| number << 8 | u32::from(*byte))
}

fn situation(cluster: &Cluster, counts: impl Fn(&Node) -> bool) -> Situation {
    let node = |node: &Node| {
        let labels = node.attributes.iter().filter(|(_, attribute)| attribute.scope == Scope::Label);
        let labels: Vec<String> = labels.map(|(name, label)| format!("{name}={}", label.value)).collect();
        digest(format!("{} {}", node.id, labels.join(" ")))
    };
    Situation {
        nodes: cluster.nodes.iter().filter(|node| counts(node)).map(node).collect(),
        services: cluster
            .services
            .values()
            .map(|one| digest(format!("{} {}", one.shape, one.count)))
            .collect(),
    }
}

impl Round<'_, '_> {
    /// Notes the services that a drain of `node` is about to move.
    pub(super) fn note_work(&self, departure: &mut Departure, node: &Node) {
        let mut here: BTreeMap<&str, u32> = BTreeMap::new();
        for workload in node.services() {
            *here.entry(&workload.needs.name).or_default() += 1;
        }
        let work = departure.work.get_or_insert_default();
        for (name, here) in here {
            let instances = self.instances(name);
            work.insert(
                name.to_owned(),
                Moved { here, total: instances.live.max(here), healthy: instances.healthy },
            );
        }
    }

    /// Of a drain that was found under way, any service that is short may have been on its node.
    pub(super) fn guess_work(&self, departure: &mut Departure, node: &Node) {
        self.note_work(departure, node);
        let work = departure.work.get_or_insert_default();
        for (name, service) in self.view.known_cluster().into_iter().flat_map(|cluster| &cluster.services) {
            let running = self.instances(name).running;
            if running < service.count {
                work.insert(
                    name.clone(),
                    Moved { here: service.count - running, total: service.count, healthy: 0 },
                );
            }
        }
    }

    /// The services of `departure`, each with the instances that it must have for nothing to have been lost.
    fn targets<'d>(&self, departure: &'d Departure) -> Vec<(&'d String, Moved)> {
        let target = |(name, moved): (&'d String, &Moved)| {
            let service = self.view.known_cluster().and_then(|cluster| cluster.services.get(name));
            let wanted = service.map_or(0, |service| service.count);
            (name, Moved { total: moved.total.min(wanted), healthy: moved.healthy.min(wanted), ..*moved })
        };
        departure.work.iter().flatten().map(target).collect()
    }

    /// A service that has lost an instance since the drain began, because that found no place or failed in its new one.
    pub(super) fn blocked_service(&self, departure: &Departure) -> Option<String> {
        let is_short = |(name, target): &(&String, Moved)| self.instances(name).live < target.total;
        self.targets(departure).into_iter().find(is_short).map(|(name, _)| name.clone())
    }

    /// A service that the drain has stopped, and that does not work elsewhere yet as it did before.
    pub(super) fn missing_service(&self, departure: &Departure) -> Option<String> {
        let is_missing = |(name, target): &(&String, Moved)| {
            let instances = self.instances(name);
            instances.running < target.total || instances.healthy < target.healthy
        };
        self.targets(departure).into_iter().find(is_missing).map(|(name, _)| name.clone())
    }

    /// Another node's work may block for the same reason, so no busy node is drained until something has changed.
    pub(super) fn note_failed_move(&mut self, why: Why, cause: String) {
        let Some(cluster) = self.view.known_cluster() else { return };
        let is_ours =
            |node: &Node| self.state.members.values().any(|one| one.node.as_ref() == Some(&node.id));
        let situation = Some(situation(cluster, |node| node.is_open() || is_ours(node)));
        let earlier = self.state.failed_move.as_ref().map_or(0, |failed| failed.count);
        // In a cluster that never stops changing, the same move would otherwise fail after every cooldown.
        let pause = if earlier == 0 { 0 } else { self.view.pool.cooldown().max(60) << earlier.min(16) };
        let not_before = self.view.now + pause.min(LONGEST_PAUSE);
        self.state.failed_move = Some(FailedMove { why, cause, situation, count: earlier + 1, not_before });
    }

    /// Lets work be moved again once there is a new node, or a service has changed or ended.
    pub(super) fn review_failed_move(&mut self) {
        if let (Some(failed), Some(cluster)) = (&mut self.state.failed_move, self.view.known_cluster())
            && let Some(then) = &failed.situation
        {
            let now = situation(cluster, Node::is_open);
            if !now.nodes.is_subset(&then.nodes) || !then.services.is_subset(&now.services) {
                failed.situation = None;
            }
        }
    }

    /// Why no work is moved for now, if so.
    pub(super) fn failed_move(&self) -> Option<String> {
        let failed = self.state.failed_move.as_ref()?;
        if failed.situation.is_some() {
            Some(format!("{}; no work is moved until the work or the nodes change", failed.cause))
        } else if self.view.now < failed.not_before {
            Some(format!(
                "{}; after {} such failures, no work is moved for a while",
                failed.cause, failed.count
            ))
        } else {
            None
        }
    }
}
