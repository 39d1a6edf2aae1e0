//! Learns from the scheduler. Work that stays blocked beside a node on which it seems to fit needs something that the
//! pool cannot see, and if that node is idle, another like it would not help.

use std::collections::BTreeSet;

use drover_core::{
    Address,
    scheduler::{Cluster, Needs},
};

use super::{Member, Phase, Round};
use crate::state::Stage;

/// How long the scheduler gets to use room that is there.
const REACTION: u64 = 10;
/// How long after it has joined a node may still be starting the daemons and plugins that work needs.
const WARM_UP: u64 = 60;
/// How long a rejection is kept after its work was last seen blocked. Periodic work returns within this time.
const REJECTION_LIFE: u64 = 35 * 24 * 3600;
/// How often the time at which it was last seen is stored.
const SEEN_PRECISION: u64 = 3600;

impl Round<'_, '_> {
    /// What `member` stands for in a rejection.
    fn kinship(&self, member: &Member<'_>) -> String {
        match self.template_of(member) {
            Some(source) => self.view.pool.sources[source].digest(),
            None => member.address().to_string(),
        }
    }

    pub(super) fn is_rejected_on(&self, needs: &Needs, member: &Member<'_>) -> bool {
        let rejection = self.state.rejections.get(&needs.shape);
        rejection.is_some_and(|rejection| rejection.templates.contains_key(&self.kinship(member)))
    }

    pub(super) fn is_rejected_by(&self, needs: &Needs, source: usize) -> bool {
        let rejection = self.state.rejections.get(&needs.shape);
        rejection.is_some_and(|rejection| {
            rejection.templates.contains_key(&self.view.pool.sources[source].digest())
        })
    }

    /// How many instances of the work with `shape` are on the members that `kinship` stands for.
    fn placed_on(&self, shape: &str, kinship: &str) -> u32 {
        let count = |member: &Member<'_>| {
            let workloads = member.node.into_iter().flat_map(|node| &node.workloads);
            match workloads.filter(|workload| workload.is_live() && workload.needs.shape == shape).count() {
                count @ 1.. if self.kinship(member) == kinship => count as u32,
                _ => 0,
            }
        };
        self.members.iter().map(count).sum()
    }

    /// Remembers that the idle member at `at` did not get the work.
    pub(super) fn reject(&mut self, needs: &Needs, at: usize) {
        let kinship = self.kinship(&self.members[at]);
        let (here, anywhere) = (self.placed_on(&needs.shape, &kinship), self.instances(&needs.name).live);
        let rejection = self.state.rejections.entry(needs.shape.clone()).or_default();
        rejection.templates.insert(kinship, here);
        rejection.placed = anywhere;
        rejection.seen = self.view.now;
        self.announce(format!(
            "order no more machines like {} for {}: it stays blocked though that is idle",
            self.members[at].name(),
            needs.name
        ));
    }

    /// Whether the work might land on the member at `at` if its drain were called off. Work that was blocked before the
    /// drain began has had its chance there.
    pub(super) fn might_want_back(&self, needs: &Needs, at: usize) -> bool {
        let member = &self.members[at];
        let began = self.state.departures.get(member.address()).map(|departure| departure.began);
        let is_new = self.state.blocked_since.get(&needs.shape).copied() >= began;
        (is_new || self.is_being_restored(member)) && !self.is_rejected_on(needs, member)
    }

    /// Whether `member` joined while the work was waiting, and so was a trial of its template.
    pub(super) fn is_trial_for(&self, needs: &Needs, member: &Member<'_>) -> bool {
        let joined = self.state.members.get(member.address()).and_then(|history| history.joined);
        matches!((joined, self.state.blocked_since.get(&needs.shape)), (Some(joined), Some(since)) if joined > *since)
    }

    /// Whether a trial of the template of `source` has been given some of the work.
    pub(super) fn is_proven(&self, needs: &Needs, source: usize) -> bool {
        self.members.iter().any(|member| {
            let mut workloads = member.node.into_iter().flat_map(|node| &node.workloads);
            self.template_of(member) == Some(source)
                && self.is_trial_for(needs, member)
                && workloads.any(|workload| workload.needs.shape == needs.shape)
        })
    }

    /// Whether the scheduler may yet give the work to the ready member at `at`. It is noted in `offered`.
    pub(super) fn is_still_on_offer(&mut self, needs: &Needs, at: usize, offered: &mut Offered) -> bool {
        let (member, now, timers) = (&self.members[at], self.view.now, &mut self.memory.timers);
        let key = (needs.shape.clone(), member.address().clone());
        offered.0.insert(key.clone());
        let since = timers.offers.entry(key).or_insert(now);
        let workloads = member.node.map_or(&[][..], |node| &node.workloads);
        if workloads.iter().any(|workload| !workload.is_live()) {
            *since = now;
        }
        let joined = self.state.members.get(member.address()).and_then(|history| history.joined);
        now < *since + REACTION || joined.is_some_and(|joined| now < joined + WARM_UP)
    }

    /// Drops the timers of the offers that no longer stand.
    pub(super) fn end_other_offers(&mut self, offered: &Offered) {
        self.memory.timers.offers.retain(|key, _| offered.0.contains(key));
    }

    /// Notes since when each shape of work has been blocked, and forgets the rejections that no longer hold.
    pub(super) fn track_blocked_work(&mut self, cluster: &Cluster) {
        let now = self.view.now;
        // Work is not seen as blocked while the scheduler tries it again, which a new node makes it do.
        let is_trying = self.members.iter().any(|member| {
            let ready = self.memory.timers.ready.get(member.address());
            member.is_coming()
                || (member.phase == Phase::Ready && ready.is_some_and(|since| now < since + REACTION))
        });
        let shapes: BTreeSet<&String> = cluster.pending.iter().map(|work| &work.needs.shape).collect();
        self.state.blocked_since.retain(|shape, _| is_trying || shapes.contains(shape));
        for shape in shapes {
            self.state.blocked_since.entry(shape.clone()).or_insert(now);
        }
        self.review_rejections(cluster);
    }

    fn review_rejections(&mut self, cluster: &Cluster) {
        let now = self.view.now;
        let is_moving = self.has_departure(|_, stage| matches!(stage, Stage::Draining | Stage::Restoring));
        let mut rejections = std::mem::take(&mut self.state.rejections);
        for (shape, rejection) in &mut rejections {
            // Such a machine has taken the work after all.
            rejection.templates.retain(|kinship, placed| self.placed_on(shape, kinship) <= *placed);
            let Some(work) = cluster.pending.iter().find(|work| work.needs.shape == *shape) else { continue };
            if now >= rejection.seen + SEEN_PRECISION {
                rejection.seen = now;
            }
            // An instance has lost a place that it had, so whatever kept it from a new machine may have gone with that.
            if self.instances(&work.needs.name).live < rejection.placed && !is_moving {
                rejection.templates.clear();
            }
        }
        rejections
            .retain(|_, rejection| !rejection.templates.is_empty() && now < rejection.seen + REJECTION_LIFE);
        self.state.rejections = rejections;
    }
}

/// The offers that stand in one round.
#[derive(Default)]
pub(super) struct Offered(BTreeSet<(String, Address)>);
