//! Orders machines for blocked work: all that it takes where the fit is certain, and one on trial where it is not.

use std::{cmp::Reverse, collections::BTreeSet};

use drover_core::scheduler::{Cluster, Needs, Pending};

use super::{
    Phase, Round,
    fit::{Bin, Fit, Spreads},
    offers::Offered,
    some_of,
    template::Prospect,
};

/// Whether a new machine from one source would hold a piece of work.
#[derive(Clone, PartialEq)]
enum Outlook {
    Certain,
    Doubtful,
    /// Its size is not known, since its provider does not answer.
    Unmeasured,
    /// No, and why.
    Refused(String),
}

/// Whose room a bin is.
#[derive(Clone, Copy, PartialEq)]
enum Holder {
    /// The ready member at this position.
    Ready(usize),
    /// The member at this position, if its drain is called off or has just been.
    Returning(usize),
    /// A machine that is on its way from the source at this position.
    Coming(usize),
}

/// The room that is there or coming, as the blocked work is put into it in thought.
struct Packing<'p> {
    cluster: &'p Cluster,
    prospects: &'p [Option<Prospect>],
    bins: Vec<(Holder, Bin<'p>)>,
    spreads: Spreads<'p>,
    offered: Offered,
    /// The sources of the machines to order.
    orders: Vec<usize>,
    /// The members whose drains to call off, each with the work that needs it.
    recalls: Vec<(usize, &'p str)>,
    /// What the machines are ordered for.
    causes: Vec<String>,
    has_trial: bool,
}

impl<'p> Packing<'p> {
    fn new_bin(&self, source: usize) -> Option<Bin<'p>> {
        Some(Bin::planned(self.prospects[source].as_ref()?, &self.cluster.daemons))
    }
}

/// What the pool's machines say about one piece of work, by their sources' positions.
#[derive(Default)]
struct Evidence {
    /// A busy node has not been given it, though it seemed to fit.
    doubted: BTreeSet<usize>,
    /// A machine is about to show whether it can be given it.
    on_trial: BTreeSet<usize>,
}

impl<'a> Round<'a, '_> {
    fn outlook<'p>(
        &self,
        packing: &Packing<'p>,
        needs: &'p Needs,
        source: usize,
        evidence: &Evidence,
    ) -> Outlook {
        let (Some(prospect), Some(bin)) = (&packing.prospects[source], packing.new_bin(source)) else {
            return Outlook::Unmeasured;
        };
        match bin.check(needs, &packing.spreads) {
            Err(misfit) => Outlook::Refused(format!("it needs {misfit}")),
            Ok(_) if self.is_rejected_by(needs, source) => {
                let unjudged =
                    needs.constraints.iter().find(|constraint| constraint.check(prospect).is_none());
                let hint =
                    unjudged.map(|constraint| format!(", and it needs {constraint}")).unwrap_or_default();
                Outlook::Refused(format!("{} did not place it on an idle one{hint}", self.view.scheduler()))
            }
            Ok(Fit::Certain) if prospect.is_seen() && !evidence.doubted.contains(&source) => Outlook::Certain,
            Ok(Fit::Certain | Fit::Unproven) if self.is_proven(needs, source) => Outlook::Certain,
            Ok(_) => Outlook::Doubtful,
        }
    }

    /// Counts and explains `count` instances if no source would hold them. Returns whether that is so.
    fn refuse(&mut self, needs: &Needs, count: u32, outlooks: &[Outlook]) -> bool {
        let mut causes = Vec::new();
        for (at, outlook) in outlooks.iter().enumerate() {
            let Outlook::Refused(cause) = outlook else { return false };
            causes.push(format!("on {} {cause}", self.view.census.source_label(self.view.pool, at)));
        }
        if !self.view.neighbours.work.contains(&needs.name) {
            self.decision.refused = self.decision.refused.saturating_add(count);
            let causes = causes.join("; ");
            self.wait_for(format!(
                "{} is blocked, and a new machine would not hold it: {causes}",
                needs.name
            ));
        }
        true
    }

    fn packing<'p>(&self, cluster: &'p Cluster, prospects: &'p [Option<Prospect>]) -> Packing<'p>
    where
        'a: 'p,
    {
        let mut packing = Packing {
            cluster,
            prospects,
            bins: Vec::new(),
            spreads: Spreads::of(&cluster.nodes),
            offered: Offered::default(),
            orders: Vec::new(),
            recalls: Vec::new(),
            causes: Vec::new(),
            has_trial: false,
        };
        let mut returning = Vec::new();
        for (at, member) in self.members.iter().enumerate() {
            let Some(node) = member.node else { continue };
            if member.phase == Phase::Ready {
                packing.bins.push((Holder::Ready(at), Bin::soon(node)));
            } else if self.is_being_restored(member) || self.can_be_recalled(at) {
                returning.push((Holder::Returning(at), Bin::soon(node)));
            }
        }
        for source in self.coming() {
            if let Some(bin) = packing.new_bin(source) {
                packing.bins.push((Holder::Coming(source), bin));
            }
        }
        packing.bins.extend(returning);
        packing
    }

    /// Puts what it can of the `left` instances on ready members, for as long as the scheduler may yet do the same.
    fn offer_to_ready<'p>(&mut self, packing: &mut Packing<'p>, needs: &'p Needs, left: &mut u32) -> Evidence
    where
        'a: 'p,
    {
        let mut evidence = Evidence::default();
        for position in 0..packing.bins.len() {
            let Holder::Ready(at) = packing.bins[position].0 else { continue };
            let Some(node) = self.members[at].node else { continue };
            let source = self.template_of(&self.members[at]);
            let fits = packing.bins[position].1.check(needs, &packing.spreads).is_ok();
            // A trial that is not as its template promised has failed too, once it has had time to start up.
            let is_failing_trial = !fits
                && node.is_idle()
                && self.is_trial_for(needs, &self.members[at])
                && Bin::of(node).check(needs, &Spreads::of(&packing.cluster.nodes)).is_err()
                && source.is_some_and(|source| {
                    !matches!(self.outlook(packing, needs, source, &evidence), Outlook::Refused(_))
                });
            if !(fits || is_failing_trial) || self.is_rejected_on(needs, &self.members[at]) {
                continue;
            }
            if self.is_still_on_offer(needs, at, &mut packing.offered) {
                *left -= packing.bins[position].1.take(needs, *left, &mut packing.spreads);
                self.awaited.insert(at);
                evidence.on_trial.extend(source);
                let is_untried = self.instances(&needs.name).live == 0;
                if is_failing_trial || (is_untried && Bin::of(node).check(needs, &Spreads::default()).is_ok())
                {
                    evidence.doubted.extend(source);
                }
            } else if node.is_idle() {
                self.reject(needs, at);
            } else {
                evidence.doubted.extend(source);
            }
        }
        evidence
    }

    /// Puts what it can of the `left` instances on the machines that are coming, or that can be kept after all.
    fn offer_to_others<'p>(
        &self,
        packing: &mut Packing<'p>,
        needs: &'p Needs,
        left: &mut u32,
        evidence: &mut Evidence,
    ) {
        for (holder, bin) in &mut packing.bins {
            match *holder {
                Holder::Coming(source) if !self.is_rejected_by(needs, source) => {
                    let taken = bin.take(needs, *left, &mut packing.spreads);
                    *left -= taken;
                    if taken > 0 || !packing.prospects[source].as_ref().is_some_and(Prospect::is_seen) {
                        evidence.on_trial.insert(source);
                    }
                }
                Holder::Returning(at) if self.might_want_back(needs, at) => {
                    let taken = bin.take(needs, *left, &mut packing.spreads);
                    *left -= taken;
                    if taken > 0 {
                        evidence.on_trial.extend(self.template_of(&self.members[at]));
                        if self.can_be_recalled(at) && packing.recalls.iter().all(|(other, _)| *other != at) {
                            packing.recalls.push((at, &needs.name));
                        }
                    }
                }
                _ => {}
            }
        }
    }

    /// Plans one more machine from `source`, if it can give one. Returns how many of `count` instances that takes.
    fn plan_machine<'p>(
        &self,
        packing: &mut Packing<'p>,
        needs: &'p Needs,
        count: u32,
        source: usize,
    ) -> u32 {
        let has_room = packing.orders.len() + packing.recalls.len() < self.room_to_grow();
        if !has_room || self.refusal(source, &packing.orders).is_some() {
            return 0;
        }
        let Some(mut bin) = packing.new_bin(source) else { return 0 };
        let taken = bin.take(needs, count, &mut packing.spreads);
        if taken > 0 {
            packing.bins.push((Holder::Coming(source), bin));
            packing.orders.push(source);
        }
        taken
    }

    /// Plans for `count` instances, and returns how many of them are left for other pools.
    fn plan_for<'p>(&mut self, packing: &mut Packing<'p>, needs: &'p Needs, count: u32) -> u32
    where
        'a: 'p,
    {
        let mut left = count;
        let mut evidence = self.offer_to_ready(packing, needs, &mut left);
        self.offer_to_others(packing, needs, &mut left, &mut evidence);
        let outlooks: Vec<Outlook> = (0..packing.prospects.len())
            .map(|source| self.outlook(packing, needs, source, &evidence))
            .collect();
        let refused = if left > 0 && self.refuse(needs, left, &outlooks) { left } else { 0 };
        self.decision.demand = self.decision.demand.saturating_add(count - refused);
        if refused > 0 {
            return refused;
        }
        self.decision.claimed.insert(needs.name.clone());

        let (wanting, planned) = (left, packing.orders.len());
        for (source, outlook) in outlooks.iter().enumerate() {
            if *outlook == Outlook::Certain {
                while let taken @ 1.. = self.plan_machine(packing, needs, left, source) {
                    left -= taken;
                }
            } else if *outlook == Outlook::Doubtful && left > 0 {
                if evidence.on_trial.contains(&source) {
                    self.wait_for(format!(
                        "{left} more of {} wait for a first machine to be tried",
                        needs.name
                    ));
                    left = 0;
                } else if let taken @ 1.. = self.plan_machine(packing, needs, left, source) {
                    packing.has_trial |= taken < left;
                    left = 0;
                }
            }
        }
        if packing.orders.len() > planned {
            packing.causes.push(format!("{wanting} of {}", needs.name));
        }
        if left > 0 {
            let cause = match self.refusals(&packing.orders) {
                _ if packing.orders.len() + packing.recalls.len() >= self.room_to_grow() => {
                    "the pool is at its `max`".to_owned()
                }
                refusals if refusals.is_empty() => "a further machine would not hold them".to_owned(),
                refusals => refusals,
            };
            self.wait_for(format!("{left} allocations stay blocked: {cause} ({})", needs.name));
        }
        left
    }

    /// Packs the blocked work into the room that is there or coming, and orders machines for the rest.
    pub(super) fn meet_demand(&mut self, pending: &mut [Pending]) {
        let Some(cluster) = self.view.known_cluster() else { return };
        self.track_blocked_work(cluster);
        if pending.iter().all(|work| work.count == 0) {
            return self.end_other_offers(&Offered::default());
        }
        let prospects = self.prospects();
        if self.measure(&prospects) {
            // It may well hold all of it, so no other pool is to order yet.
            for work in pending {
                work.count = 0;
            }
            return;
        }

        let works = pending.to_vec();
        let mut largest_first: Vec<usize> = (0..works.len()).filter(|at| works[*at].count > 0).collect();
        largest_first.sort_by_key(|at| {
            let room = works[*at].needs.request.room;
            Reverse((room.memory, room.cpu))
        });
        let mut packing = self.packing(cluster, &prospects);
        for at in largest_first {
            pending[at].count = self.plan_for(&mut packing, &works[at].needs, works[at].count);
        }
        self.end_other_offers(&packing.offered);

        for (at, name) in packing.recalls {
            if self.can_be_recalled(at) {
                self.take_back(at, format!("{name} needs it"));
            }
        }
        let trial = if packing.has_trial { ", and one machine is tried before the rest" } else { "" };
        self.grow(packing.orders, format!("work is blocked ({}){trial}", some_of(&packing.causes, ", ")));
    }

    /// Counts the blocked work that it could hold and that it refuses, and orders nothing.
    pub(super) fn assess_demand(&mut self) {
        let Some(cluster) = self.view.known_cluster() else { return };
        let prospects = self.prospects();
        let packing = self.packing(cluster, &prospects);
        for work in &cluster.pending {
            let outlooks: Vec<Outlook> = (0..prospects.len())
                .map(|source| self.outlook(&packing, &work.needs, source, &Evidence::default()))
                .collect();
            if !self.refuse(&work.needs, work.count, &outlooks) {
                self.decision.demand = self.decision.demand.saturating_add(work.count);
            }
        }
    }
}
