//! Places work, stops it, and ends drains.

use std::time::Duration;

use tokio::time::Instant;

use super::{Allocation, Job, Node, Region};

impl Region {
    fn running<'a>(&'a self, job: &'a Job) -> impl Iterator<Item = &'a Allocation> {
        self.allocations.iter().filter(|one| one.job.id == job.id && one.ends.is_none())
    }

    pub(super) fn queued(&self, job: &Job) -> usize {
        if job.r#type == "system" { 0 } else { job.count.saturating_sub(self.running(job).count()) }
    }

    fn holds(&self, node: &Node, job: &Job) -> bool {
        let used: u64 =
            self.allocations.iter().filter(|one| one.node == node.id).map(|one| one.job.memory).sum();
        let apart = job.distinct_hosts || job.r#type == "system";
        node.status == "ready"
            && node.eligible
            && used + job.memory <= node.client.memory
            && job.class.as_ref().is_none_or(|class| *class == node.client.class)
            && !(apart && self.running(job).any(|one| one.node == node.id))
    }

    /// A drain moves services at once, waits for batch work until its deadline, and takes system jobs last.
    fn must_stop(&self, one: &Allocation, now: Instant) -> bool {
        let job = &self.jobs[&one.job.id];
        let most = if job.r#type == "system" && job.count > 0 { usize::MAX } else { job.count };
        let drain = self.nodes.iter().find(|node| node.id == one.node).and_then(|node| node.drain);
        let is_last = || {
            !self
                .allocations
                .iter()
                .any(|other| other.node == one.node && other.job.r#type != "system" && other.ends.is_none())
        };
        self.running(job).position(|other| other.id == one.id).is_some_and(|position| position >= most)
            || drain.is_some_and(|(deadline, spare_system)| match &*job.r#type {
                "system" => !spare_system && is_last(),
                "batch" => now >= deadline,
                _ => true,
            })
    }

    pub(super) fn schedule(&mut self) {
        let (now, before) = (Instant::now(), self.allocations.len());
        let is_there =
            |one: &Allocation| self.nodes.iter().any(|node| node.id == one.node && node.status != "down");
        self.allocations.retain(|one| one.ends.is_none_or(|ends| now < ends) && is_there(one));
        self.index += (before - self.allocations.len()) as u64;
        while let Some(at) =
            self.allocations.iter().position(|one| one.ends.is_none() && self.must_stop(one, now))
        {
            self.allocations[at].ends = Some(now + Duration::from_secs(self.allocations[at].job.linger));
            self.index += 1;
        }
        // As in Nomad, a drain is complete once all is told to stop, whether or not it has.
        for node in &mut self.nodes {
            let Some((_, spare_system)) = node.drain else { continue };
            if self.allocations.iter().all(|one| {
                one.node != node.id || one.ends.is_some() || (spare_system && one.job.r#type == "system")
            }) {
                (node.drain, node.last_drain["Status"]) = (None, "complete".into());
                self.index += 1;
            }
        }
        let mut jobs: Vec<Job> = self.jobs.values().filter(|job| job.count > 0).cloned().collect();
        jobs.sort_by_key(|job| job.r#type != "system");
        for job in jobs {
            while job.r#type == "system" || self.queued(&job) > 0 {
                let Some(node) =
                    self.nodes.iter().find(|node| self.holds(node, &job)).map(|node| node.id.clone())
                else {
                    break;
                };
                let id = self.next_id();
                self.allocations.push(Allocation { id, node, job: job.clone(), ends: None });
            }
        }
    }
}
