//! Places work on a node that holds it, starts it and stops it.

use std::time::Duration;

use tokio::time::Instant;

use super::{Allocation, Job, Node, Region};

impl Allocation {
    /// When it ends by itself.
    fn finishes(&self) -> Option<Instant> {
        Some(self.starts? + Duration::from_secs(self.job.runs?))
    }
}

impl Region {
    /// The allocations of `job` that have not been told to stop.
    pub(super) fn live<'a>(&'a self, job: &'a Job) -> impl Iterator<Item = &'a Allocation> {
        self.allocations.iter().filter(|one| one.job.id == job.id && one.ends.is_none())
    }

    /// The indexes that have no allocation, and need one.
    fn missing<'a>(&'a self, job: &'a Job) -> impl Iterator<Item = usize> {
        let is_settled = |index: &usize| {
            let mut own = self.allocations.iter().filter(|one| one.job.id == job.id && one.index == *index);
            own.any(|one| one.ends.is_none() || (job.is_batch() && one.job.version == job.version))
                || self.finished.contains(&(job.id.clone(), *index))
        };
        (0..job.count).filter(move |index| !job.is_per_node() && !is_settled(index))
    }

    pub(super) fn queued(&self, job: &Job) -> usize {
        self.missing(job).count()
    }

    fn suits(&self, node: &Node, job: &Job) -> bool {
        let (client, meta) = (&node.client, |key: &String| node.client.meta.get(key));
        let has_volume =
            |name: &String| client.host_volumes.contains(name) || node.dynamic_volumes.contains(name);
        let is_distinct = |key: &String| {
            let shares_value = |other: &Node| other.client.meta.get(key) == meta(key);
            let mut hosts =
                self.live(job).filter_map(|one| self.nodes.iter().find(|other| other.id == one.node));
            meta(key).is_some() && !hosts.any(shares_value)
        };
        job.class.as_ref().is_none_or(|class| *class == client.class)
            && job
                .constraints
                .iter()
                .all(|(key, operand, value)| (meta(key) == Some(value)) == (operand == "="))
            && job.host_network.as_ref().is_none_or(|key| meta(key).is_some())
            && job.volume.as_ref().is_none_or(has_volume)
            && job.distinct_property.as_ref().is_none_or(is_distinct)
    }

    /// An allocation keeps its room until it has ended, also once it has been told to stop.
    fn holds(&self, node: &Node, job: &Job) -> bool {
        let own = || self.allocations.iter().filter(|one| one.node == node.id);
        let clashes = |one: &Allocation| {
            let is_apart =
                one.job.id == job.id && one.ends.is_none() && (job.distinct_hosts || job.is_per_node());
            let are_rivals =
                job.rival.as_ref() == Some(&one.job.id) || one.job.rival.as_ref() == Some(&job.id);
            is_apart || are_rivals || (job.port.is_some() && job.port == one.job.port)
        };
        node.status == "ready"
            && node.eligible
            && own().map(|one| one.job.memory).sum::<u64>() + job.memory <= node.client.memory
            && own().map(|one| one.job.disk).sum::<u64>() + job.disk <= node.client.disk
            && !own().any(clashes)
            && self.suits(node, job)
    }

    /// Returns whether there was a place.
    pub(super) fn place(
        &mut self,
        job: &Job,
        index: usize,
        previous: Option<(String, String)>,
        now: Instant,
    ) -> bool {
        let feasible = self.nodes.iter().filter(|node| self.holds(node, job));
        let mut feasible: Vec<String> = feasible.map(|node| node.id.clone()).collect();
        if let Some(lottery) = &mut self.lottery {
            lottery.shuffle(&mut feasible);
        }
        let Some(node) = feasible.into_iter().next() else { return false };
        let (id, is_running) = (self.next_id(), previous.is_none());
        let starts = is_running.then_some(now);
        self.allocations.push(Allocation {
            id,
            node,
            job: job.clone(),
            index,
            starts,
            is_running,
            previous,
            ends: None,
        });
        true
    }

    pub(super) fn stop(&mut self, at: usize, now: Instant) {
        let one = &mut self.allocations[at];
        one.ends = Some(now + Duration::from_secs(one.job.linger));
        self.index += 1;
    }

    pub(super) fn submit(&mut self, job: Job) {
        let now = Instant::now();
        self.finished.retain(|(id, _)| *id != job.id);
        for node in &mut self.nodes {
            node.stranded.retain(|one| one.job.id != job.id || job.count > 0);
        }
        for at in 0..self.allocations.len() {
            let one = &mut self.allocations[at];
            if one.job.id != job.id || one.ends.is_some() {
                continue;
            }
            if one.index < job.count && job.is_in_place_update_of(&one.job) {
                one.job = job.clone();
            } else {
                self.stop(at, now);
            }
        }
        while job.r#type == "sysbatch" && job.count > 0 && self.place(&job, 0, None, now) {}
        self.jobs.insert(job.id.clone(), job);
    }

    /// Ends the allocations whose time has come, and those whose node is down or gone.
    fn reap(&mut self, now: Instant) {
        for one in std::mem::take(&mut self.allocations) {
            let node = self.nodes.iter_mut().find(|node| node.id == one.node);
            let is_lost = node.as_ref().is_none_or(|node| node.status == "down");
            if !is_lost && [one.ends, one.finishes()].iter().flatten().all(|end| now < *end) {
                self.allocations.push(one);
                continue;
            }
            self.index += 1;
            if one.job.is_batch() && !is_lost && self.jobs[&one.job.id].version == one.job.version {
                self.finished.insert((one.job.id.clone(), one.index));
            }
            let Some(node) = node else { continue };
            if let Some(drain) = &mut node.drain {
                drain.note_end_of(&one);
            }
            let has_run = one.starts.is_some_and(|starts| starts < now);
            if is_lost && has_run && one.ends.is_none() && !one.job.is_batch() {
                node.stranded.push(one);
            }
        }
        // A host volume outlasts its allocation. What else a lost one had is cleared away when its client returns.
        for node in self.nodes.iter_mut().filter(|node| node.status == "ready") {
            let is_back =
                |job: &Job| self.allocations.iter().any(|one| one.node == node.id && one.job.id == job.id);
            node.stranded.retain(|one| one.job.volume.is_some() && !is_back(&one.job));
        }
    }

    /// A replacement waits until the allocation before it has ended, and then copies its disk.
    fn start(&mut self, now: Instant) {
        for at in 0..self.allocations.len() {
            let previous = self.allocations[at].previous.as_ref().map(|(id, _)| id);
            let is_next = !self.allocations.iter().any(|other| Some(&other.id) == previous);
            let one = &mut self.allocations[at];
            if one.starts.is_none() && is_next {
                one.starts = Some(now + Duration::from_secs(one.job.migrate.unwrap_or(0)));
            }
            if !one.is_running && one.starts.is_some_and(|starts| starts <= now) {
                one.is_running = true;
                self.index += 1;
            }
        }
    }

    fn place_queued(&mut self, now: Instant) {
        let mut jobs: Vec<Job> = self.jobs.values().filter(|job| job.count > 0).cloned().collect();
        jobs.sort_by_key(|job| !job.is_system());
        for job in jobs {
            while job.is_system() && self.place(&job, 0, None, now) {}
            for index in self.missing(&job).collect::<Vec<_>>() {
                if !self.place(&job, index, None, now) {
                    break;
                }
            }
        }
    }

    pub(super) fn schedule(&mut self) {
        let now = Instant::now();
        loop {
            let index = self.index;
            self.reap(now);
            self.start(now);
            self.place_queued(now);
            self.run_drains(now);
            if index == self.index {
                break;
            }
        }
        let of_allocations = self.allocations.iter().flat_map(|one| [one.ends, one.finishes(), one.starts]);
        let deadlines = self.nodes.iter().map(|node| node.drain.as_ref().and_then(|drain| drain.deadline));
        self.scheduled =
            (self.index, of_allocations.chain(deadlines).flatten().filter(|timer| *timer > now).min());
    }
}
