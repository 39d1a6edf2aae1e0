//! An allocation as pools see it.

use std::collections::BTreeMap;

use drover_core::scheduler::{Capacity, Node, Pin, PinKind, Role, Room, Workload, WorkloadState};

use crate::{
    job::Job,
    placement::{counted, device_names, peak},
    wire::{Allocation, CsiVolume},
};

/// A job's namespace and ID.
pub(crate) type JobKey = (String, String);

impl Allocation {
    pub(crate) fn job_key(&self) -> JobKey {
        (self.namespace.clone(), self.job_id.clone())
    }

    pub(crate) fn has_ended(&self) -> bool {
        matches!(self.client_status.as_str(), "complete" | "failed" | "lost")
    }

    pub(crate) fn state(&self) -> WorkloadState {
        match (self.desired_status.as_str(), self.client_status.as_str()) {
            ("stop" | "evict", _) => WorkloadState::Stopping,
            (_, "running") => WorkloadState::Running,
            _ => WorkloadState::Starting,
        }
    }

    /// Its number within its group.
    pub(crate) fn index(&self) -> u32 {
        let number = self.name.rsplit_once('[').map(|(_, rest)| rest.trim_end_matches(']'));
        number.and_then(|number| number.parse().ok()).unwrap_or(0)
    }

    /// Reserved cores are held in every phase, and CPU shares only while their task runs.
    fn usage(&self, mut others: BTreeMap<String, u64>) -> Capacity {
        let given = &self.allocated_resources;
        let mut room = peak(given.tasks.iter().map(|(name, task)| {
            let shared = if task.cpu.cores.is_empty() { task.cpu.cpu_shares } else { 0 };
            (Room::new(shared, task.memory.mib), given.task_lifecycles.get(name).and_then(Option::as_ref))
        }));
        let mut cores = 0;
        let mut devices: BTreeMap<String, u64> = BTreeMap::new();
        for task in given.tasks.values() {
            if !task.cpu.cores.is_empty() {
                room.cpu += task.cpu.cpu_shares;
                cores += task.cpu.cores.len() as u64;
            }
            for device in &task.devices {
                for name in device_names(&format!("{}/{}/{}", device.vendor, device.r#type, device.name)) {
                    *devices.entry(counted::device(&name)).or_default() += device.given.len() as u64;
                }
            }
        }
        others.extend(devices);
        Capacity { room, cores, core_speed: 0, others }
    }

    /// Puts it on `node`. It runs the job's version `own`, and its replacement would run the `current` one.
    pub(crate) fn add_to(&self, node: &mut Node, own: &Job, current: Option<&Job>, volumes: &[CsiVolume]) {
        let own_group = own.groups.get(&self.task_group);
        let current_group =
            current.filter(|job| !job.is_stopped).and_then(|job| job.groups.get(&self.task_group));
        let own_needs = own_group.map(|group| group.needs_of(self.index(), volumes)).unwrap_or_default();
        let state = self.state();

        // The data of work that is only being restarted is still wanted.
        let is_wanted = current_group.is_some_and(|group| self.index() < group.count);
        let still_holds =
            |pin: &&Pin| state != WorkloadState::Stopping || (is_wanted && pin.kind != PinKind::Batch);
        for pin in
            own_group.into_iter().chain(current_group).flat_map(|group| &group.pins).filter(still_holds)
        {
            if !node.pins.contains(pin) {
                node.pins.push(pin.clone());
            }
        }
        // Depending on how the deployment stands, Nomad would replace it with either version, or not at all.
        if own.role == Role::Service
            && state != WorkloadState::Stopping
            && current.is_some_and(|current| !current.is_stopped && current.version != own.version)
        {
            let what =
                format!("an earlier version of {}, whose deployment has not succeeded yet", own_needs.name);
            let pin = Pin { kind: PinKind::Deployment, what, work: Some(own_needs.name.clone()) };
            if !node.pins.contains(&pin) {
                node.pins.push(pin);
            }
        }
        node.workloads.push(Workload {
            id: self.id.clone(),
            role: own.role,
            state,
            is_healthy: state == WorkloadState::Running && self.deployment_status.healthy == Some(true),
            goes_last: own.role == Role::Daemon || own.is_plugin,
            usage: self.usage(own_needs.request.others.clone()),
            claims: own_needs.claims.clone(),
            needs: current_group.map_or(own_needs, |group| group.needs_of(self.index(), volumes)),
        });
    }
}
