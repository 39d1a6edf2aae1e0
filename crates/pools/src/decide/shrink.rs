//! Removes members: above the pool's size, outdated, named by a person, or spare.

use drover_core::scheduler::{PinKind, Role, Room};

use super::{Member, Order, PROTECTION, Phase, Round, fit::percent, machines, select::Choice, some_of};
use crate::state::{Fate, Stage, Why};

/// The end of a paid hour in which a spare machine goes.
const LAST_MINUTES: u64 = 300;

impl<'a> Round<'a, '_> {
    /// Whether a person has asked for what is to go, whatever is lost with it.
    pub(super) fn is_forcing(&self) -> bool {
        self.state.force || self.view.fate == Fate::Delete
    }

    /// Starts the `chosen` members on their way, and says what that does to their work.
    fn dismiss(&mut self, chosen: &[usize], why: Why, overrides: PinKind, cause: &str) {
        let (waiting, going): (Vec<usize>, Vec<usize>) =
            chosen.iter().partition(|at| !self.members[**at].kept_by(overrides).is_empty());
        if !going.is_empty() {
            let names: Vec<String> = going.iter().map(|at| self.members[*at].name()).collect();
            let mut parts = vec![format!("remove {}: {cause}", some_of(&names, ", "))];
            parts.extend(going.iter().flat_map(|at| self.consequences(&self.members[*at], overrides)));
            self.announce(parts.join("; "));
        }
        for at in waiting {
            let member = &self.members[at];
            let kept_by = some_of(&member.kept_by(overrides), " and ");
            self.announce(format!(
                "close {} to new work and wait, since it has {kept_by}: {cause}",
                member.name()
            ));
        }
        for at in chosen {
            self.retire(*at, why, overrides);
        }
    }

    /// How many members are too many. An old machine is one only once the new one that replaces it is ready.
    fn surplus(&self) -> usize {
        let is_swapping = self.outdated() + self.misplaced() > 0;
        let unready = self.count(|member| {
            let is_new = member.is_active() && !member.machine.outdated && !member.is_unwanted;
            is_new && !matches!(member.phase, Phase::Ready | Phase::Ineligible)
        });
        let awaited =
            if is_swapping { (unready + self.ordered.len()).min(self.view.pool.budget().max(1)) } else { 0 };
        // One that is being made cannot go yet, and may fail. No working machine goes in its place.
        let making = self.count(|member| member.phase == Phase::Creating);
        let reserve = awaited.max(making).max(self.replacements_under_way());
        self.active().saturating_sub(self.state.size as usize + reserve)
    }

    /// The positions of the members that go whatever the surplus is.
    fn condemned(&self) -> Vec<usize> {
        let is_emptied = self.is_forcing() && self.state.size == 0;
        let is_condemned = |member: &Member<'_>| match member.phase {
            Phase::Draining | Phase::Deleting => false,
            _ if member.is_written_off => member.is_unwanted || is_emptied,
            _ => member.is_unwanted && self.is_forcing(),
        };
        (0..self.members.len()).filter(|at| is_condemned(&self.members[*at])).collect()
    }

    /// Why no member can be removed now, if so.
    fn impediment(&self) -> Option<String> {
        if let Some(cause) = self.view.scheduler_error() {
            Some(format!(
                "no machine can be drained, since {} cannot be read: {cause}",
                self.view.scheduler()
            ))
        } else if self.memory.departures.holds(self.view.now) {
            Some(self.memory.departures.cause.clone())
        } else if self.is_forcing() {
            None
        } else {
            self.brake.clone()
        }
    }

    /// Up to `most` of `candidates`, from those with which least is lost. Only protection keeps one.
    fn choose_by_force(&self, candidates: &[usize], most: usize) -> Choice {
        let mut choice = Choice::default();
        let mut rest = Vec::new();
        for at in candidates.iter().copied() {
            let member = &self.members[at];
            let has_data = member.pins.iter().any(|pin| pin.kind > PinKind::Batch && pin.work.is_some());
            let is_silent = matches!(member.phase, Phase::Down | Phase::Unknown) && member.node.is_some();
            if member.is_protected {
                choice.obstacles.push(format!("{} has {PROTECTION}", member.name()));
            } else if (is_silent && !has_data) || self.view.pool.external.is_some() {
                choice.chosen.push(at);
            } else {
                rest.push(at);
            }
        }
        choice.chosen.truncate(most);
        choice.chosen.extend(self.choose(&rest, most - choice.chosen.len(), |_, _| true).chosen);
        rest.retain(|at| !choice.chosen.contains(at));
        rest.sort_by_key(|at| self.members[*at].gravest_pin());
        rest.truncate(most - choice.chosen.len());
        choice.chosen.extend(rest);
        choice
    }

    /// Up to `most` of `candidates`. For want of others, a roll takes outdated members that it then has to wait for.
    fn choose_with_care(&self, candidates: &[usize], most: usize) -> Choice {
        let mut choice = self.choose(candidates, most, |_, _| true);
        if self.outdated() > 0 {
            let mut kept = candidates.to_vec();
            kept.retain(|at| self.members[*at].machine.outdated && self.members[*at].is_kept());
            kept.retain(|at| !self.members[*at].is_unwanted);
            kept.sort_by_key(|at| (self.members[*at].is_protected, self.members[*at].gravest_pin()));
            kept.truncate((most - choice.chosen.len()).min(self.surge()));
            choice.chosen.extend(kept);
        }
        choice
    }

    /// Brings the pool down to its size, and swaps the members that are due for the new ones that are ready.
    pub(super) fn trim(&mut self) {
        let (surplus, condemned) = (self.surplus(), self.condemned());
        if surplus == 0 && condemned.is_empty() {
            // What was forced has been chosen, and a later roll is not.
            self.state.force &= self.active() > self.state.size as usize + self.surge();
            return;
        }
        // The choice is among all members, also those that are only now being recorded.
        let is_enrolling =
            self.decision.orders.iter().any(|order| matches!(order, Order::Adopt(_) | Order::Enrol(_)))
                || self.members.iter().any(|member| member.machine.is_being_adopted());
        if is_enrolling {
            return;
        }
        if let Some(cause) = self.impediment() {
            return self.obstacle(cause);
        }
        if condemned.is_empty() {
            self.remove_surplus(surplus);
        } else {
            let mut removable = condemned.clone();
            removable.retain(|at| self.can_remove(&self.members[*at]));
            self.remove(&removable, condemned.len(), self.is_forcing(), false);
        }
    }

    fn remove_surplus(&mut self, surplus: usize) {
        let due = self.outdated() + self.misplaced();
        let unwanted = self.count(|member| member.is_active() && member.is_unwanted);
        let mut candidates = self.candidates();
        let mut most = surplus;
        if unwanted > 0 {
            candidates.retain(|at| self.members[*at].is_unwanted);
            most = surplus.min(unwanted);
        } else if due > 0 && surplus <= due {
            // A new machine never goes in place of an old one whose work does not fit.
            candidates.retain(|at| self.is_due(&self.members[*at]));
        }
        let all = candidates.len();
        if self.view.fate != Fate::Delete {
            candidates.retain(|at| {
                let member = &self.members[*at];
                member.is_unwanted || (due > 0 && member.machine.outdated) || self.is_selectable(member)
            });
        }
        // Force is for reaching the size. What only the roll removes gets the usual care.
        let beyond_roll = self.active().saturating_sub(self.state.size as usize + self.surge());
        let is_forced = self.is_forcing() && beyond_roll > 0;
        if is_forced {
            most = most.min(beyond_roll);
        }
        self.remove(&candidates, most, is_forced, candidates.len() < all);
    }

    /// Removes `count` of `candidates`, or says why it cannot. `is_narrowed` is whether the strategy has ruled some out.
    fn remove(&mut self, candidates: &[usize], count: usize, is_forced: bool, is_narrowed: bool) {
        let Choice { chosen, mut obstacles } = if is_forced {
            self.choose_by_force(candidates, count)
        } else {
            self.choose_with_care(candidates, count)
        };
        let missing = count - chosen.len();
        let ready = self.freshly_read(&chosen);
        let (old, others): (Vec<usize>, Vec<usize>) = ready.iter().partition(|at| {
            let member = &self.members[**at];
            !is_forced && self.outdated() > 0 && member.machine.outdated && !member.is_unwanted
        });
        let cause = if self.state.removals.is_empty() && self.misplaced() > 0 && self.view.fate == Fate::Keep
        {
            "its source is above its `max`".to_owned()
        } else {
            self.state.reason.clone()
        };
        self.dismiss(&old, Why::Outdated, self.leave_of_roll(self.view.now), "the template has changed");
        self.dismiss(
            &others,
            Why::Surplus,
            if is_forced { PinKind::Keep } else { PinKind::default() },
            &cause,
        );

        if missing == 0 || self.members.iter().any(|member| member.phase == Phase::Creating) {
            return;
        }
        // Protection may have been lifted since the last listing.
        for at in candidates.iter().copied() {
            let member = &self.members[at];
            if member.is_protected && !self.memory.inspections.contains_key(member.address()) {
                self.inspect(at);
            }
        }
        let can_force =
            !is_forced && candidates.iter().any(|at| !chosen.contains(at) && !self.members[*at].is_protected);
        if is_narrowed {
            obstacles.push("`node_selector_strategy` takes only empty nodes".to_owned());
        }
        if obstacles.is_empty() {
            obstacles.clone_from(&self.view.census.objections);
        }
        if obstacles.is_empty() {
            obstacles.push(
                "they cannot be reached, are being drained by someone else, or run Drover itself".to_owned(),
            );
        }
        let remedy =
            if can_force { ". `drover scale --force` removes machines whatever is on them" } else { "" };
        self.obstacle(format!("{} cannot go: {}{remedy}", machines(missing), some_of(&obstacles, "; ")));
    }

    /// Whether the allocation stays under the target without the members at `at` and at `others`.
    fn stays_under_target(&self, at: usize, others: &[usize]) -> bool {
        let Some(target) = self.view.scheduling().and_then(|scheduling| scheduling.target) else {
            return true;
        };
        let (mut offered, mut allocated) = self.load();
        for node in others.iter().chain([&at]).filter_map(|at| self.members[*at].node) {
            let daemons = node.workloads.iter().filter(|workload| workload.role == Role::Daemon);
            allocated = allocated.less(daemons.map(|workload| workload.usage.room).sum::<Room>());
            offered = offered.less(node.capacity.room);
        }
        percent(allocated, offered) <= target.into()
    }

    /// The members that the work does not need now.
    fn spares(&self) -> Vec<usize> {
        let working = self
            .count(|member| member.is_active() && matches!(member.phase, Phase::Ready | Phase::Ineligible));
        let most = working.saturating_sub(self.view.pool.min as usize);
        if most == 0 {
            return Vec::new();
        }
        let mut candidates = self.candidates();
        candidates.retain(|at| {
            let member = &self.members[*at];
            // While work is blocked, only a machine that is of no use to it goes.
            let is_unused = member.node.is_some_and(|node| node.is_idle()) && !self.awaited.contains(at);
            member.phase == Phase::Ready
                && self.is_selectable(member)
                && (self.decision.demand == 0 || is_unused)
        });
        self.choose(&candidates, most, |at, chosen| self.stays_under_target(at, chosen)).chosen
    }

    /// Whether `member` has to wait though it is spare: for the end of its paid hour, or for work that may be back.
    fn is_held_back(&self, member: &Member<'_>) -> bool {
        let (pool, now) = (self.view.pool, self.view.now);
        let has_paid_time = |since: u64| now.saturating_sub(since) % 3600 < 3600 - LAST_MINUTES;
        let had_data = self.memory.timers.had_data.get(member.address());
        (pool.use_paid_hour && member.machine.billed_since.is_some_and(has_paid_time))
            || had_data.is_some_and(|last| now < last + pool.cooldown())
    }

    /// Removes what the work has not needed for a whole cooldown.
    pub(super) fn shed_spares(&mut self) {
        let (pool, now) = (self.view.pool, self.view.now);
        let is_changing = self.active() != self.state.size as usize
            || self.outdated() > 0
            || !self.ordered.is_empty()
            || self.members.iter().any(Member::is_coming);
        if is_changing || self.brake.is_some() || self.failing_replacements().is_some() {
            self.memory.spare = None;
            return;
        }
        let is_moving = self.has_departure(|_, stage| matches!(stage, Stage::Draining | Stage::Restoring));
        if is_moving || self.memory.departures.holds(now) {
            return;
        }
        let mut spare = self.spares();
        let (since, least) = self.memory.spare.unwrap_or((now, spare.len()));
        let least = least.min(spare.len());
        self.memory.spare = (least > 0).then_some((since, least));
        if least == 0 {
            return;
        }
        if now < since.max(self.state.grown) + pool.cooldown() {
            return self.wait_for(format!("{} spare, and it is cooling down", machines(least)));
        }
        spare.truncate(least);
        spare.retain(|at| !self.is_held_back(&self.members[*at]));
        if spare.is_empty() {
            let cause = if pool.use_paid_hour { "with paid time left" } else { "and it is cooling down" };
            return self.wait_for(format!("{} spare, {cause}", machines(least)));
        }
        let (busy, mut going): (Vec<usize>, Vec<usize>) = spare
            .iter()
            .partition(|at| self.members[**at].node.is_some_and(|node| node.services().next().is_some()));
        going.extend(busy.into_iter().take(pool.budget().max(1)));
        let going = self.freshly_read(&going);
        if going.is_empty() {
            return;
        }
        if !pool.dry_run {
            self.memory.spare = (least > going.len()).then_some((since, least - going.len()));
        }
        self.state.size -= going.len() as u32;
        self.state.manual = false;
        let cause = format!("the work fits on {}", machines(self.state.size as usize));
        let mut reason = vec![cause.clone()];
        reason.extend(going.iter().flat_map(|at| self.consequences(&self.members[*at], PinKind::default())));
        self.state.reason = reason.join("; ");
        self.dismiss(&going, Why::Spare, PinKind::default(), &cause);
    }
}
