//! Nomad as the scheduler behind pools.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use async_trait::async_trait;
use drover_core::{
    ErrorClass, ProviderError,
    scheduler::{Cluster, Node, NodeOrder, Pending, Scheduler},
};
use drover_http::Request;
use futures_util::future::{select_all, try_join_all};
use http::Method;
use serde_json::{Value, json};

use crate::{
    api::{Api, entries, index, number, segment, text},
    doctor,
    job::{self, Job},
    node,
};

/// A job's namespace and ID.
type JobKey = (String, String);

/// What the lists lack, and is fetched again only when it has changed.
#[derive(Default, Clone)]
struct Details {
    /// With the index of each one's last change.
    nodes: HashMap<String, (u64, Node)>,
    jobs: HashMap<JobKey, Arc<Job>>,
}

pub(crate) struct Region {
    api: Arc<Api>,
    details: Mutex<Details>,
}

/// The lists of nodes, allocations and evaluations, in the order of a survey's cursor.
fn lists() -> [Request; 3] {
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

fn job_key(row: &Value) -> JobKey {
    (text(&row["Namespace"]).to_owned(), text(&row["JobID"]).to_owned())
}

impl Region {
    pub(crate) fn new(api: Arc<Api>) -> Self {
        Self { api, details: Mutex::default() }
    }

    fn details(&self) -> MutexGuard<'_, Details> {
        self.details.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Whether one of the lists moves past `cursor` before its blocking query gives up.
    async fn changes(&self, cursor: &[u64]) -> Result<bool, ProviderError> {
        let waits = lists().into_iter().zip(cursor).map(|(list, seen)| {
            // An index of 0 never blocks.
            let request =
                list.query("index", seen.max(&1)).query("wait", format!("{}ms", self.api.wait.as_millis()));
            Box::pin(
                async move { Ok(index(&self.api.call(request.query("per_page", 1)).await?) != Some(*seen)) },
            )
        });
        select_all(waits).await.0
    }

    async fn nodes(&self, rows: &[Value]) -> Result<Vec<Node>, ProviderError> {
        let nodes = try_join_all(rows.iter().map(async |row| {
            let (id, changed) = (text(&row["ID"]), number(&row["ModifyIndex"]));
            let known = self.details().nodes.get(id).filter(|(seen, _)| *seen == changed).cloned();
            let found = match known {
                Some(known) => Some(known),
                None => node::fetch(&self.api, id)
                    .await?
                    .map(|node| (number(&node["ModifyIndex"]), node::describe(&node))),
            };
            Ok::<_, ProviderError>(found)
        }));
        let nodes: Vec<(u64, Node)> = nodes.await?.into_iter().flatten().collect();
        self.details().nodes = nodes.iter().map(|known| (known.1.id.clone(), known.clone())).collect();
        Ok(nodes.into_iter().map(|(_, node)| node).collect())
    }

    async fn job(&self, (namespace, id): &JobKey, leaf: &str) -> Result<Value, ProviderError> {
        let request = Request::get(format!("/job/{}{leaf}", segment(id))).query("namespace", namespace);
        Ok(self.api.find(request).await?.unwrap_or_default())
    }

    /// The services that `allocations` belong to. Only a service's work is moved by a drain.
    async fn services(&self, allocations: &[Value]) -> Result<HashMap<JobKey, Arc<Job>>, ProviderError> {
        let mut versions: BTreeMap<JobKey, u64> = BTreeMap::new();
        for row in allocations.iter().filter(|row| row["JobType"] == "service") {
            let version = versions.entry(job_key(row)).or_default();
            *version = number(&row["JobVersion"]).max(*version);
        }
        let jobs = try_join_all(versions.into_iter().map(async |(key, version)| {
            let known = self.details().jobs.get(&key).filter(|job| job.version >= version).cloned();
            let job = match known {
                Some(job) => job,
                None => Arc::new(Job::new(&self.job(&key, "").await?)),
            };
            Ok::<_, ProviderError>((key, job))
        }));
        let jobs: HashMap<_, _> = jobs.await?.into_iter().collect();
        self.details().jobs.clone_from(&jobs);
        Ok(jobs)
    }

    /// An evaluation's own figures are partial, and stale once some of its work is placed. So the
    /// sizes come from the job, and the counts from its summary.
    async fn pending(&self, evaluations: &[Value]) -> Result<Vec<Pending>, ProviderError> {
        let curable =
            |row: &&Value| row["Status"] == "blocked" && matches!(text(&row["Type"]), "service" | "batch");
        let keys: BTreeSet<JobKey> = evaluations.iter().filter(curable).map(job_key).collect();
        let jobs = try_join_all(
            keys.iter().map(async |key| tokio::try_join!(self.job(key, ""), self.job(key, "/summary"))),
        )
        .await?;
        let mut pending = Vec::new();
        for (raw, summary) in jobs.iter().filter(|(job, _)| job["Stop"] != true) {
            let job = Job::new(raw);
            pending.extend(entries(&summary["Summary"]).filter_map(|(name, counts)| {
                let ((size, needs), count) =
                    (job.groups.get(name)?.clone(), u32::try_from(number(&counts["Queued"])).ok()?);
                (count > 0).then(|| Pending { count, size, needs, version: number(&raw["JobModifyIndex"]) })
            }));
        }
        Ok(pending)
    }
}

#[async_trait]
impl Scheduler for Region {
    /// Work that is placed between two of these reads is missed, and never counted twice.
    async fn survey(&self, after: Option<Arc<Cluster>>) -> Result<Arc<Cluster>, ProviderError> {
        if let Some(earlier) = after
            && !self.changes(&earlier.cursor).await?
        {
            return Ok(earlier);
        }
        let [nodes, allocations, evaluations] = lists();
        let ((nodes, first), ()) = tokio::try_join!(self.api.list(nodes), doctor::check_sight(&self.api))?;
        let mut nodes = self.nodes(&nodes).await?;
        let (mut allocations, second) = self.api.list(allocations).await?;
        allocations.retain(|row| !job::has_ended(row));
        let (evaluations, third) = self.api.list(evaluations).await?;
        let (services, pending) = tokio::try_join!(self.services(&allocations), self.pending(&evaluations))?;
        let mut workloads: HashMap<&str, Vec<_>> = HashMap::new();
        for row in &allocations {
            workloads
                .entry(text(&row["NodeID"]))
                .or_default()
                .push(job::workload(row, services.get(&job_key(row)).map(|job| &**job)));
        }
        nodes.iter_mut().for_each(|node| node.workloads = workloads.remove(&*node.id).unwrap_or_default());
        Ok(Arc::new(Cluster { nodes, pending, cursor: vec![first, second, third] }))
    }

    async fn node(&self, id: &str) -> Result<Option<Node>, ProviderError> {
        let Some(mut node) = node::fetch(&self.api, id).await?.as_ref().map(node::describe) else {
            return Ok(None);
        };
        let (allocations, _) =
            self.api.list(Request::get(format!("/node/{}/allocations", segment(id)))).await?;
        node.workloads = allocations
            .iter()
            .filter(|row| !job::has_ended(row))
            .map(|row| job::workload(row, None))
            .collect();
        Ok(Some(node))
    }

    async fn order(&self, id: &str, order: &NodeOrder) -> Result<(), ProviderError> {
        let (leaf, body) = match order {
            NodeOrder::Drain { deadline, spare_system, tag } => {
                // To Nomad a deadline of 0 is none.
                let spec = json!({"Deadline": (deadline.as_nanos() as u64).max(1), "IgnoreSystemJobs": spare_system});
                ("drain", json!({"DrainSpec": spec, "MarkEligible": false, "Meta": {node::TAG: tag}}))
            }
            NodeOrder::Restore => ("drain", json!({"DrainSpec": null, "MarkEligible": true})),
            NodeOrder::Purge => ("purge", json!({})),
        };
        match self
            .api
            .call(Request::new(Method::POST, format!("/node/{}/{leaf}", segment(id))).json(body))
            .await
        {
            Err(failure) if failure.error.class != ErrorClass::NotFound => Err(failure.error),
            _ => Ok(()),
        }
    }
}
