//! Says how the pool stands at the end of a round, and why.

use drover_core::scheduler::{PinKind, Role};

use super::{
    Member, Phase, Round,
    fit::{Bin, Fit, Spreads},
    machines, some_of,
};
use crate::state::{Fate, Stage, Why};

impl Round<'_, '_> {
    fn pause_notice(&self) -> Option<String> {
        if self.state.paused {
            Some(format!("it is paused; `drover scale {} --resume` lets it go on", self.view.address))
        } else if self.view.pool.paused && self.view.fate == Fate::Keep {
            Some("it is paused by its manifest".to_owned())
        } else {
            None
        }
    }

    /// What a person has to look at, since the pool will not touch it.
    fn alarm(&self) -> Option<String> {
        if let Some(cause) = self.brake.clone().or(self.failing_replacements()) {
            return Some(cause);
        }
        let is_left = |member: &&Member<'_>| match member.phase {
            Phase::Down => member.is_written_off && member.is_kept(),
            Phase::Unknown => member.is_overdue && member.is_kept(),
            _ => false,
        };
        let left: Vec<&Member<'_>> = self.members.iter().filter(is_left).collect();
        let first = left.first()?;
        let others =
            if left.len() > 1 { format!(", and so are {} more", left.len() - 1) } else { String::new() };
        Some(format!(
            "{0} is {1} and is kept{others}: it has {2}. `drover scale {3} --remove {0} --force` deletes it",
            first.name(),
            first.phase.as_str(),
            some_of(&first.kept_by(PinKind::default()), " and "),
            self.view.address
        ))
    }

    /// A scheduler may fill a new node before it places the daemons, and then says nothing.
    fn note_crowded_daemons(&mut self) {
        let Some(cluster) = self.view.known_cluster() else { return };
        for daemon in &cluster.daemons {
            let mut crowded = Vec::new();
            for member in self.members.iter().filter(|member| member.phase == Phase::Ready) {
                let Some(node) = member.node else { continue };
                let mut running = node.workloads.iter().filter(|workload| workload.role == Role::Daemon);
                if running.any(|workload| workload.needs.name == daemon.name) {
                    continue;
                }
                let bin = Bin::soon(node);
                if let (Ok(Fit::Certain), Err(misfit)) =
                    (bin.suits(daemon), bin.check(daemon, &Spreads::default()))
                {
                    crowded.push(format!("{}, where it needs {misfit}", member.name()));
                }
            }
            if !crowded.is_empty() {
                self.wait_for(format!("{} has no room on {}", daemon.name, some_of(&crowded, "; ")));
            }
        }
    }

    fn note_waits(&mut self) {
        let making = self.count(|member| member.phase == Phase::Creating) + self.ordered.len();
        let booting = self.count(|member| member.phase == Phase::Booting);
        for (count, doing) in [(making, "being made"), (booting, "booting")] {
            if count > 0 {
                self.wait_for(format!("{} {doing}", machines(count)));
            }
        }
        if let Some(cause) = self.view.scheduler_error() {
            self.wait_for(format!("{} cannot be read: {cause}", self.view.scheduler()));
        }
        let census = self.view.census;
        self.decision
            .waits
            .extend(census.closed.iter().map(|(provider, cause)| format!("`{provider}`: {cause}")));
        self.decision.waits.extend(census.objections.iter().cloned());
        if let Some(cause) = self.failed_move()
            && !self.decision.waits.iter().any(|wait| wait.contains(&cause))
        {
            self.wait_for(cause);
        }
        self.note_crowded_daemons();
    }

    /// Why a pool in which nothing is under way has its size.
    fn steady_reason(&self) -> String {
        let (pool, size) = (self.view.pool, self.state.size);
        let Some(scheduling) = self.view.scheduling().filter(|scheduling| scheduling.autoscale) else {
            return match size {
                _ if self.state.manual => format!("it was scaled to {size} by hand"),
                _ if size == pool.min => format!("its `min` is {size}"),
                _ => format!("it keeps the {} that it has", machines(size as usize)),
            };
        };
        let kept = self.count(|member| member.phase == Phase::Ready && member.is_kept());
        if self.state.manual && self.decision.demand == 0 && self.memory.spare.is_none() {
            format!("it was scaled to {size} by hand")
        } else if self.decision.demand > 0 {
            format!("work is blocked, and it has {} of at most {}", machines(size as usize), pool.most())
        } else if let Some((_, spare)) = self.memory.spare {
            format!("the work fits on {}", machines((size as usize).saturating_sub(spare)))
        } else if size == 0 && self.decision.refused > 0 {
            "no machine of its would hold the work that is blocked".to_owned()
        } else if size == 0 {
            "no work needs a machine".to_owned()
        } else if size == pool.min {
            format!("its `min` is {size}")
        } else if !self.view.automatic || self.view.scheduler_error().is_some() {
            format!("it keeps the {} that it has, until a supervisor sees the work", machines(size as usize))
        } else {
            let target =
                scheduling.target.map(|target| format!(" under a target of {target}%")).unwrap_or_default();
            let kept = if kept > 0 { format!(", of which {kept} may not be drained") } else { String::new() };
            format!("the work needs {}{target}{kept}", machines(size as usize))
        }
    }

    fn reason(&self) -> String {
        let is_rolling = self.outdated() > 0
            || self.has_departure(|why, stage| why == Why::Outdated && stage != Stage::Restoring);
        let is_resizing = self.active() != self.state.size as usize
            || !self.ordered.is_empty()
            || self.members.iter().any(Member::is_coming)
            || self.has_departure(|why, stage| {
                matches!(why, Why::Spare | Why::Surplus) && stage != Stage::Restoring
            });
        let unwell = self.count(|member| matches!(member.phase, Phase::Down | Phase::Unknown));
        match self.view.fate {
            Fate::Release => "its machines are being released".to_owned(),
            _ if self.pause_notice().is_some() => self.pause_notice().unwrap_or_default(),
            Fate::Delete => "it is being deleted".to_owned(),
            _ if self.view.pool.dry_run && self.memory.rehearsal.is_empty() => "dry run".to_owned(),
            _ if self.view.pool.dry_run => self.memory.rehearsal.clone(),
            _ if self.decision.alarm.is_some() => self.decision.alarm.clone().unwrap_or_default(),
            _ if is_rolling => "the template has changed".to_owned(),
            _ if self.replacements_needed() > 0 => "it is replacing a machine that is down".to_owned(),
            _ if is_resizing => self.state.reason.clone(),
            _ if unwell > 0 => format!("{} down or unknown", machines(unwell)),
            _ => self.steady_reason(),
        }
    }

    pub(super) fn conclude(&mut self) {
        self.note_waits();
        self.decision.alarm = self.alarm();
        if self.decision.alarm != self.memory.alarm {
            self.memory.alarm.clone_from(&self.decision.alarm);
            self.decision.events.extend(self.decision.alarm.clone());
        }

        let is_working =
            !self.decision.orders.is_empty() || self.view.census.machines.iter().any(|one| one.busy);
        let has_size = match self.view.fate {
            Fate::Keep if self.view.pool.is_idle() => true,
            Fate::Keep => {
                self.active() == self.state.size as usize + self.replacements_under_way()
                    && self.state.removals.is_empty()
                    && self.count(|member| member.phase == Phase::Creating) == 0
            }
            _ => self.members.is_empty(),
        };
        let is_current = self.outdated() == 0 || self.view.pool.is_idle();
        let only_waits = !self.has_departure(|_, stage| stage != Stage::Waiting);
        let is_waiting = !self.state.departures.is_empty();
        self.decision.sized = has_size && !is_working && only_waits && (is_current || is_waiting);
        self.decision.settled = self.decision.sized && !is_waiting;

        let mut stuck = self.memory.trouble.clone().or(self.decision.stuck.take());
        if self.state.departures.is_empty() {
            if self.state.paused {
                stuck = self.pause_notice();
            } else if !self.members.iter().any(Member::is_coming) {
                stuck = stuck.or(self.decision.alarm.clone());
            }
        }
        let is_moving =
            self.view.scheduler_error().is_none() && self.has_departure(|_, stage| stage == Stage::Draining);
        if is_working || is_moving || self.decision.settled {
            stuck = None;
        }
        self.decision.stuck = stuck;
        self.decision.reason = self.reason();
    }
}
