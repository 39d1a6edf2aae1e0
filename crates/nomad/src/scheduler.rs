//! Nomad as the scheduler behind pools.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use async_trait::async_trait;
use drover_core::{
    ErrorClass, ProviderError,
    scheduler::{Cluster, Node, NodeOrder, NodeState, Pin, PinKind, Role, Scheduler, Service, WorkloadState},
};
use drover_http::Request;
use futures_util::future::{select_all, try_join_all};
use http::Method;
use serde_json::json;

use crate::{
    allocation::JobKey,
    api::{Api, index, segment},
    doctor,
    job::Job,
    node, pending,
    wire::{self, Allocation, CsiVolume, Evaluation, JobRow},
};

/// What the lists lack, and is fetched again only when it has changed.
#[derive(Default)]
struct Cache {
    /// With the index of each one's last change.
    nodes: HashMap<String, (u64, Node)>,
    jobs: HashMap<JobKey, Arc<Job>>,
    /// The earlier versions that allocations still run.
    old_jobs: HashMap<(JobKey, Option<u64>), Arc<Job>>,
    /// Whether blocked work has a CSI volume. A change to one wakes none of the watched lists.
    awaits_volume: bool,
}

pub(crate) struct Region {
    api: Arc<Api>,
    cache: Mutex<Cache>,
}

/// The lists of nodes, allocations and evaluations, in the order of a survey's cursor. Any change to a job that matters
/// makes an evaluation.
fn watched_lists() -> [Request; 3] {
    let live = r#"ClientStatus != "complete" and ClientStatus != "failed" and ClientStatus != "lost""#;
    let allocations = Request::get("/allocations")
        .query("resources", true)
        .query("task_states", false)
        .query("filter", live);
    [
        Request::get("/nodes"),
        allocations.query("namespace", "*"),
        Request::get("/evaluations").query("status", "blocked").query("namespace", "*"),
    ]
}

/// A service whose allocations have all failed is dead, though nobody has stopped it.
fn job_list() -> Request {
    let wanted = r#"Status != "dead" or (Type == "service" and Stop == false)"#;
    Request::get("/jobs").query("namespace", "*").query("filter", wanted)
}

fn job_request((namespace, id): &JobKey, leaf: &str) -> Request {
    Request::get(format!("/job/{}{leaf}", segment(id))).query("namespace", namespace)
}

/// What the lists say at one moment.
struct Listed<'a> {
    jobs: BTreeMap<JobKey, &'a JobRow>,
    allocations: BTreeMap<JobKey, Vec<&'a Allocation>>,
    blocked: BTreeMap<JobKey, &'a Evaluation>,
}

impl<'a> Listed<'a> {
    fn new(jobs: &'a [JobRow], allocations: &'a [Allocation], evaluations: &'a [Evaluation]) -> Self {
        let mut by_job: BTreeMap<JobKey, Vec<&Allocation>> = BTreeMap::new();
        for allocation in allocations.iter().filter(|allocation| !allocation.has_ended()) {
            by_job.entry(allocation.job_key()).or_default().push(allocation);
        }
        let blocked = evaluations.iter().filter(|evaluation| evaluation.status == "blocked");
        Self {
            jobs: jobs.iter().map(|row| ((row.namespace.clone(), row.id.clone()), row)).collect(),
            allocations: by_job,
            blocked: blocked.map(|one| ((one.namespace.clone(), one.job_id.clone()), one)).collect(),
        }
    }

    fn allocations_of(&self, key: &JobKey) -> &[&'a Allocation] {
        self.allocations.get(key).map_or(&[], Vec::as_slice)
    }
}

impl Region {
    pub(crate) fn new(api: Arc<Api>) -> Self {
        Self { api, cache: Mutex::default() }
    }

    fn cache(&self) -> MutexGuard<'_, Cache> {
        self.cache.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Whether one of the lists moves past `cursor` before its blocking query gives up.
    async fn changes(&self, cursor: &[u64]) -> Result<bool, ProviderError> {
        let waits = watched_lists().into_iter().zip(cursor).map(|(list, seen)| {
            // An index of 0 never blocks.
            let request =
                list.query("index", seen.max(&1)).query("wait", format!("{}ms", self.api.wait.as_millis()));
            Box::pin(
                async move { Ok(index(&self.api.call(request.query("per_page", 1)).await?) != Some(*seen)) },
            )
        });
        select_all(waits).await.0
    }

    async fn nodes(&self, rows: &[wire::Node]) -> Result<Vec<Node>, ProviderError> {
        let nodes = try_join_all(rows.iter().map(async |row| {
            let known =
                self.cache().nodes.get(&row.id).filter(|(seen, _)| *seen == row.modify_index).cloned();
            if known.is_some() {
                return Ok::<_, ProviderError>(known);
            }
            let Some(raw) = node::fetch(&self.api, &row.id).await? else { return Ok(None) };
            let mut node = node::describe(&raw);
            if node.state == NodeState::Down || node.has_local_volumes {
                let stranded = self.stranded_data(&node).await?;
                node.pins.extend(stranded);
            }
            Ok(Some((raw.modify_index, node)))
        }));
        let nodes: Vec<(u64, Node)> = nodes.await?.into_iter().flatten().collect();
        self.cache().nodes = nodes.iter().map(|known| (known.1.id.clone(), known.clone())).collect();
        Ok(nodes.into_iter().map(|(_, node)| node).collect())
    }

    async fn allocations_on(&self, node: &str) -> Result<Vec<Allocation>, ProviderError> {
        Ok(self.api.rows(Request::get(format!("/node/{}/allocations", segment(node)))).await?.0)
    }

    /// The data of the work that Nomad has given up with `node`, or is about to. Once a node is back, only its host
    /// volumes still have any.
    async fn stranded_data(&self, node: &Node) -> Result<Vec<Pin>, ProviderError> {
        let (allocations, is_down) = (self.allocations_on(&node.id).await?, node.state == NodeState::Down);
        let mut pins = Vec::new();
        for allocation in &allocations {
            let has_returned = allocations.iter().any(|later| {
                later.name == allocation.name
                    && later.namespace == allocation.namespace
                    && later.create_index > allocation.create_index
            });
            let is_cut_off =
                (allocation.client_status == "lost" && !has_returned) || (is_down && !allocation.has_ended());
            let (Some(job), true) = (allocation.job.as_ref().map(Job::new), is_cut_off) else { continue };
            for pin in job.groups.get(&allocation.task_group).into_iter().flat_map(|group| &group.pins) {
                let is_lasting = pin.kind == PinKind::Volume || (is_down && pin.kind > PinKind::Batch);
                if is_lasting && !pins.contains(pin) {
                    pins.push(pin.clone());
                }
            }
        }
        Ok(pins)
    }

    /// The current version of each job that has work, or is to have some.
    async fn jobs(&self, listed: &Listed<'_>) -> Result<BTreeMap<JobKey, Arc<Job>>, ProviderError> {
        let mut wanted = Vec::new();
        for (key, row) in &listed.jobs {
            let is_lasting = !row.stop && ["service", "system"].contains(&row.r#type.as_str());
            if is_lasting || listed.allocations.contains_key(key) || listed.blocked.contains_key(key) {
                wanted.push((key.clone(), row.job_modify_index));
            }
        }
        let jobs = try_join_all(wanted.into_iter().map(async |(key, changed)| {
            let known = self.cache().jobs.get(&key).filter(|job| job.modify_index == changed).cloned();
            let job = match known {
                Some(job) => Some(job),
                None => self.api.object(job_request(&key, "")).await?.map(|job| Arc::new(Job::new(&job))),
            };
            Ok::<_, ProviderError>(job.map(|job| (key, job)))
        }));
        let jobs: BTreeMap<_, _> = jobs.await?.into_iter().flatten().collect();
        self.cache().jobs = jobs.clone().into_iter().collect();
        Ok(jobs)
    }

    /// The versions that allocations run, where those are not the `current` ones.
    async fn old_jobs(
        &self,
        listed: &Listed<'_>,
        current: &BTreeMap<JobKey, Arc<Job>>,
    ) -> Result<HashMap<(JobKey, Option<u64>), Arc<Job>>, ProviderError> {
        let mut wanted = BTreeMap::new();
        for (key, allocations) in &listed.allocations {
            let version = current.get(key).map(|job| job.version);
            for allocation in allocations.iter().filter(|one| version.is_none() || one.job_version != version)
            {
                wanted.insert((key.clone(), allocation.job_version), allocation.id.clone());
            }
        }
        let jobs = try_join_all(wanted.into_iter().map(async |(version, allocation)| {
            let known = self.cache().old_jobs.get(&version).cloned();
            if let Some(job) = known {
                return Ok((version, job));
            }
            let request = Request::get(format!("/allocation/{}", segment(&allocation)));
            let whole: Option<Allocation> = self.api.object(request.query("namespace", &version.0.0)).await?;
            let job = whole.and_then(|whole| whole.job).ok_or_else(|| jobless(&allocation))?;
            Ok::<_, ProviderError>((version, Arc::new(Job::new(&job))))
        }));
        let jobs: HashMap<_, _> = jobs.await?.into_iter().collect();
        self.cache().old_jobs.clone_from(&jobs);
        Ok(jobs)
    }

    /// The nodes that new allocations are still to copy their disks from. Nomad starts such a copy only once the old
    /// allocation has ended, and keeps the new one pending until it is done.
    async fn transfers(
        &self,
        listed: &Listed<'_>,
        jobs: &BTreeMap<JobKey, Arc<Job>>,
    ) -> Result<Vec<(String, Pin)>, ProviderError> {
        let mut transfers = Vec::new();
        for (key, job) in jobs {
            let mut receivers = Vec::new();
            for allocation in listed.allocations_of(key) {
                if let Some(group) = job.groups.get(&allocation.task_group)
                    && group.needs.carries_data
                    && allocation.state() == WorkloadState::Starting
                {
                    receivers.push((*allocation, group.needs.name.clone()));
                }
            }
            if receivers.is_empty() {
                continue;
            }
            let (all, _) = self.api.rows::<Allocation>(job_request(key, "/allocations")).await?;
            for (receiver, name) in receivers {
                let sender = all.iter().find(|one| one.next_allocation == receiver.id);
                if let Some(sender) = sender.filter(|sender| sender.node_id != receiver.node_id) {
                    let what = format!("the disk of {name}, which is being copied to another node");
                    transfers.push((
                        sender.node_id.clone(),
                        Pin { kind: PinKind::Transfer, what, work: Some(name) },
                    ));
                }
            }
        }
        Ok(transfers)
    }

    async fn csi_volumes(&self, are_used: bool) -> Result<Vec<CsiVolume>, ProviderError> {
        if !are_used {
            return Ok(Vec::new());
        }
        Ok(self.api.rows(Request::get("/volumes").query("type", "csi").query("namespace", "*")).await?.0)
    }

    /// Puts the work that is `listed` into `cluster`, which has the nodes.
    async fn add_work(&self, cluster: &mut Cluster, listed: &Listed<'_>) -> Result<(), ProviderError> {
        let jobs = self.jobs(listed).await?;
        let (old_jobs, transfers) =
            tokio::try_join!(self.old_jobs(listed, &jobs), self.transfers(listed, &jobs))?;
        let volumes =
            self.csi_volumes(jobs.values().chain(old_jobs.values()).any(|job| job.uses_csi())).await?;

        let mut nodes: HashMap<String, &mut Node> =
            cluster.nodes.iter_mut().map(|node| (node.id.clone(), node)).collect();
        for (key, allocations) in &listed.allocations {
            let current = jobs.get(key);
            for allocation in allocations {
                let own = old_jobs.get(&(key.clone(), allocation.job_version)).or(current);
                if let (Some(node), Some(own)) = (nodes.get_mut(&allocation.node_id), own) {
                    allocation.add_to(node, own, current.map(|job| &**job), &volumes);
                }
            }
        }
        for (id, pin) in transfers {
            if let Some(node) = nodes.get_mut(&id) {
                node.pins.push(pin);
            }
        }

        let recurring =
            listed.jobs.values().filter(|row| !row.stop && (row.periodic || row.parameterized_job));
        cluster.recurring = recurring.map(|row| format!("{}/{}", row.namespace, row.id)).collect();

        let mut awaits_volume = false;
        for (key, job) in jobs.iter().filter(|(_, job)| !job.is_stopped) {
            for group in job.groups.values().filter(|group| group.count > 0) {
                match job.role {
                    Role::Daemon => cluster.daemons.push(group.needs_of(0, &volumes)),
                    Role::Service => {
                        let service = Service {
                            count: group.count,
                            quorum: group.quorum,
                            shape: group.needs.shape.clone(),
                        };
                        cluster.services.insert(group.needs.name.clone(), service);
                    }
                    Role::Batch => {}
                }
            }
            // Another node does not cure work that is meant for each node.
            if let (Some(row), Some(evaluation)) = (listed.jobs.get(key), listed.blocked.get(key))
                && ["service", "batch"].contains(&row.r#type.as_str())
            {
                cluster.pending.extend(pending::of_job(
                    job,
                    row,
                    evaluation,
                    listed.allocations_of(key),
                    &volumes,
                ));
                awaits_volume |= job.uses_csi();
            }
        }
        self.cache().awaits_volume = awaits_volume;

        // Nobody will be back for the data of a job that has been stopped since its node went down.
        let mut nodes = std::mem::take(&mut cluster.nodes);
        for Node { pins, workloads, .. } in &mut nodes {
            let is_here = |work: &str| workloads.iter().any(|workload| workload.needs.name == work);
            let is_wanted = |work: &String| is_here(work) || cluster.wants(work);
            pins.retain(|pin| pin.kind == PinKind::Transfer || pin.work.as_ref().is_none_or(is_wanted));
        }
        cluster.nodes = nodes;
        Ok(())
    }
}

fn jobless(allocation: &str) -> ProviderError {
    ProviderError::new(ErrorClass::Unavailable, format!("the job of allocation {allocation} cannot be read"))
}

#[async_trait]
impl Scheduler for Region {
    /// Work that is placed between two of these reads is missed, and never counted twice.
    async fn survey(&self, after: Option<Arc<Cluster>>) -> Result<Arc<Cluster>, ProviderError> {
        if let Some(earlier) = after
            && !self.changes(&earlier.cursor).await?
            && !self.cache().awaits_volume
        {
            return Ok(earlier);
        }
        let [nodes, allocations, evaluations] = watched_lists();
        let ((nodes, first), ()) = tokio::try_join!(self.api.rows(nodes), doctor::check_sight(&self.api))?;
        let nodes = self.nodes(&nodes).await?;
        let (allocations, second) = self.api.rows(allocations).await?;
        let (evaluations, third) = self.api.rows(evaluations).await?;
        let (jobs, _) = self.api.rows(job_list()).await?;
        let mut cluster = Cluster { nodes, cursor: vec![first, second, third], ..Cluster::default() };
        self.add_work(&mut cluster, &Listed::new(&jobs, &allocations, &evaluations)).await?;
        Ok(Arc::new(cluster))
    }

    async fn node(&self, id: &str) -> Result<Option<Node>, ProviderError> {
        let Some(mut node) = node::fetch(&self.api, id).await?.as_ref().map(node::describe) else {
            return Ok(None);
        };
        for allocation in self.allocations_on(id).await?.iter().filter(|one| !one.has_ended()) {
            let job = allocation.job.as_ref().ok_or_else(|| jobless(&allocation.id))?;
            allocation.add_to(&mut node, &Job::new(job), None, &[]);
        }
        Ok(Some(node))
    }

    async fn order(&self, id: &str, order: &NodeOrder) -> Result<(), ProviderError> {
        let (leaf, body) = match order {
            NodeOrder::Cordon => ("eligibility", json!({"Eligibility": "ineligible"})),
            NodeOrder::Drain { deadline, spare_daemons, tag } => {
                // To Nomad a deadline of 0 is none.
                let nanoseconds = deadline.map_or(0, |deadline| (deadline.as_nanos() as u64).max(1));
                let spec = json!({"Deadline": nanoseconds, "IgnoreSystemJobs": spare_daemons});
                ("drain", json!({"DrainSpec": spec, "MarkEligible": false, "Meta": {node::TAG: tag}}))
            }
            NodeOrder::Restore { eligible } => {
                ("drain", json!({"DrainSpec": null, "MarkEligible": eligible}))
            }
            NodeOrder::Purge => ("purge", json!({})),
        };
        let request = Request::new(Method::POST, format!("/node/{}/{leaf}", segment(id))).json(body);
        match self.api.call(request).await {
            Err(failure) if failure.error.class != ErrorClass::NotFound => Err(failure.error),
            _ => Ok(()),
        }
    }
}
