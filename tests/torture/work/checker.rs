//! Holds each write against what the scheduler really has, with none of Drover's code.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use bytes::Bytes;
use drover_http::{Transport, TransportError};
use drover_sim::Simulator;
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::support::*;

/// Work that landed on a node as a drain was on its way there has had no time to do anything.
const NEWBORN: u64 = 3;
/// By then a node that has joined has been given what waited for it.
const FIRST_WORK: Duration = Duration::from_secs(20);

/// The `max` of the first source.
pub const SMALL_MAX: usize = 3;

pub fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

/// A machine that only blocked work can have been the reason for.
struct Purchase {
    epoch: u32,
    /// Each piece of that work, with the template that it was tried on.
    trials: Vec<String>,
    joined: Option<Instant>,
}

struct Drain {
    epoch: u32,
    /// The services on its node, each with how many of its allocations were queued before.
    jobs: Vec<(String, Value)>,
}

#[derive(Default)]
pub struct Book {
    /// Raised whenever a person or a fault changes anything. Within one epoch the work is steady.
    pub epoch: u32,
    /// When the epoch began.
    pub changed: Option<Instant>,
    pub has_faults: bool,
    /// The latest version of each job.
    pub jobs: BTreeMap<String, Value>,
    pub image: &'static str,
    /// The most machines that a person has asked for, by `min` or by hand, and may still be owed.
    pub asked: usize,
    /// Whether a person has asked for fewer, so that a machine that is down may go with no replacement.
    pub has_shrunk: bool,
    /// The machines that there were when someone used `--force`.
    pub forced: BTreeSet<String>,
    /// The machines whose link to the scheduler is cut, each with the status that its node then has.
    pub cut_off: BTreeMap<String, &'static str>,
    /// Whether the link is down for all, so that none can join.
    pub is_link_down: bool,
    /// The machines that someone has stopped.
    pub stopped: BTreeSet<String>,
    pub boots: BTreeMap<String, Instant>,
    /// The trials that have cost a machine, each with that machine.
    pub tried: BTreeMap<String, String>,
    pub last_write: Option<Instant>,
    pub breaches: Vec<String>,
    pub trace: Vec<String>,
    pub writes: usize,
    pub deletes: usize,
    pub drains: usize,
    /// For each machine that has joined, when it was last seen ready.
    last_ready: BTreeMap<String, Instant>,
    /// When each node last joined or came back.
    pub joins: BTreeMap<String, Instant>,
    last_join: Option<Instant>,
    purchases: BTreeMap<String, Purchase>,
    /// By the node's name.
    draining: BTreeMap<String, Drain>,
    /// The latest epochs in which work was drained, and in which a drain of work was undone.
    drained_in: Option<u32>,
    undone_in: Option<u32>,
    last_undo: Option<Instant>,
    losses_seen: usize,
}

#[derive(Clone)]
pub struct Checker {
    pub cloud: Simulator,
    pub nomad: Simulator,
    book: Arc<Mutex<Book>>,
    began: Instant,
}

impl Checker {
    pub fn new(world: &World) -> Self {
        Self {
            cloud: world.cloud.clone(),
            nomad: world.nomad.clone(),
            book: Arc::default(),
            began: Instant::now(),
        }
    }

    pub fn book(&self) -> MutexGuard<'_, Book> {
        self.book.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
    }

    pub fn note(&self, line: impl std::fmt::Display) {
        self.book().trace.push(format!("{:9.3} {line}", self.began.elapsed().as_secs_f64()));
    }

    pub fn breach(&self, breach: String) {
        self.note(format_args!("BREACH: {breach}"));
        self.book().breaches.push(breach);
    }

    pub fn joined(&self, name: &str) {
        self.note(format_args!("{name} joins"));
        let book = &mut *self.book();
        book.joins.insert(name.to_owned(), Instant::now());
        book.last_join = Some(Instant::now());
        if let Some(purchase) = book.purchases.get_mut(name) {
            purchase.joined = Some(Instant::now());
        }
    }

    /// Finds what drains have destroyed, and the machines that got no work.
    pub fn audit(&self) {
        let (state, mut breaches) = (self.nomad.state(), Vec::new());
        {
            let book = &mut *self.book();
            let losses = state["losses"].as_array().unwrap();
            for loss in &losses[std::mem::replace(&mut book.losses_seen, losses.len())..] {
                let node = text(&loss["node"]);
                // Nothing can keep others from taking the room that a migrating disk was to have.
                let is_outrun = text(&loss["what"]).contains("migrating")
                    && book
                        .draining
                        .get(&node)
                        .is_none_or(|drain| drain.epoch != book.epoch || book.has_faults);
                if !book.forced.contains(&node) && loss["seconds"].as_u64() > Some(NEWBORN) && !is_outrun {
                    breaches.push(format!("work destroyed by a drain: {loss}"));
                }
            }
            for node in state["nodes"].as_array().unwrap() {
                let name = text(&node["name"]);
                if node["status"] == "ready" {
                    book.last_ready.insert(name.clone(), Instant::now());
                }
                let has_work = node["jobs"].as_array().unwrap().iter().any(|job| job != "agent");
                if has_work {
                    // It was not for nothing after all, and says nothing about an empty machine.
                    book.tried.retain(|_, machine| *machine != name);
                }
                let Some(purchase) = book.purchases.get(&name) else { continue };
                if has_work || purchase.epoch != book.epoch {
                    book.purchases.remove(&name);
                } else if purchase.joined.is_some_and(|joined| joined.elapsed() > FIRST_WORK) {
                    match purchase.trials.iter().find(|trial| !book.tried.contains_key(*trial)) {
                        Some(trial) => drop(book.tried.insert(trial.clone(), name.clone())),
                        None => {
                            breaches.push(format!("bought for nothing: {name}, after {:?}", purchase.trials))
                        }
                    }
                    book.purchases.remove(&name);
                }
            }
        }
        for breach in breaches {
            self.breach(breach);
        }
    }

    fn judge_create(&self, body: &Value) {
        let (servers, state) = (self.cloud.machines(), self.nomad.state());
        let book = &mut *self.book();
        // A machine that was replaced and has come back can put its source above its `max`.
        let is_crowded = servers.iter().filter(|server| server["server_type"] == "cx23").count() > SMALL_MAX;
        let is_well = |server: &Value| {
            let name = text(&server["name"]);
            server["image"] == book.image
                && !book.stopped.contains(&name)
                && !book.cut_off.contains_key(&name)
        };
        if book.has_faults
            || book.is_link_down
            || servers.len() < book.asked
            || !servers.iter().all(is_well)
            || is_crowded
        {
            return;
        }
        let blocked = state["queued_by_job"].as_object().unwrap().iter().filter(|(_, count)| **count != 0);
        let trial = |(id, count): (&String, &Value)| {
            format!("{count} of {} on {} with {}", book.jobs[id], body["server_type"], book.image)
        };
        let purchase = Purchase { epoch: book.epoch, trials: blocked.map(trial).collect(), joined: None };
        book.purchases.insert(text(&body["name"]), purchase);
        if book.drained_in == Some(book.epoch) {
            book.breaches
                .push(format!("churn: {} is ordered after a drain, under steady work", body["name"]));
        }
    }

    fn judge_delete(&self, id: &str) {
        let (servers, state) = (self.cloud.machines(), self.nomad.state());
        let Some(server) = servers.iter().find(|server| server["id"].as_u64() == id.parse().ok()) else {
            return;
        };
        let name = text(&server["name"]);
        let node = state["nodes"].as_array().unwrap().iter().find(|node| node["name"] == name);
        let book = &mut *self.book();
        book.deletes += 1;
        let (Some(node), false) = (node, book.forced.contains(&name) || server["status"] == "deleting")
        else {
            return;
        };
        // No API ties a delete to the look that came just before it, so a node can join in between.
        if book.joins.get(&name).is_some_and(|joined| joined.elapsed() < Duration::from_millis(500)) {
            return;
        }
        let is_running = server["status"] == "running";
        // A roll has made the replacement of an outdated machine beforehand.
        let is_replaced =
            book.last_join > book.last_ready.get(&name).copied() || server["image"] != book.image;
        let still_blocked =
            book.draining.get(&name).filter(|drain| drain.epoch == book.epoch).and_then(|drain| {
                drain.jobs.iter().find(|(job, before)| state["queued_by_job"][job].as_u64() > before.as_u64())
            });
        let breach = if is_running && node["jobs"] != json!([]) {
            format!("work killed: {}", node["jobs"])
        } else if node["holds"] != json!([]) {
            format!("data lost: {}", node["holds"])
        } else if let Some((job, _)) = still_blocked {
            format!("deleted while its work is blocked: {job}")
        } else if node["status"] != "ready"
            && !is_replaced
            && !book.has_shrunk
            && node["eligible"] == true
            && !book.draining.contains_key(&name)
        {
            "deleted before a replacement had joined".to_owned()
        } else {
            return;
        };
        book.breaches.push(format!("{breach}, with {name}"));
    }

    fn judge_drain(&self, id: &str, body: &Value) {
        let state = self.nomad.state();
        let Some(node) = state["nodes"].as_array().unwrap().iter().find(|node| node["id"] == id) else {
            return;
        };
        let (name, book) = (text(&node["name"]), &mut *self.book());
        // A drain that goes out just after a change was decided before it.
        let is_settled = book.changed.is_none_or(|changed| changed.elapsed() > Duration::from_secs(2));
        let is_steady = is_settled && !book.has_faults && !book.forced.contains(&name);
        if body["DrainSpec"].is_null() {
            let was_busy = book
                .draining
                .remove(&name)
                .is_some_and(|drain| drain.epoch == book.epoch && !drain.jobs.is_empty());
            if was_busy {
                book.undone_in = Some(book.epoch);
                book.last_undo = Some(Instant::now());
            }
        } else if node["draining"] == false {
            let jobs = node["jobs"].as_array().unwrap().iter().map(text).filter(|job| job != "agent");
            let jobs: Vec<_> = jobs.map(|job| (job.clone(), state["queued_by_job"][&job].clone())).collect();
            book.drains += 1;
            if is_steady && !jobs.is_empty() {
                if book.undone_in == Some(book.epoch) && book.last_join < book.last_undo {
                    book.breaches
                        .push(format!("churn: {name} is drained after a failed drain, under steady work"));
                }
                book.drained_in = Some(book.epoch);
            }
            book.draining.insert(name, Drain { epoch: book.epoch, jobs });
        }
    }
}

/// One process's line to one provider.
pub struct Line {
    pub checker: Checker,
    pub inner: Arc<dyn Transport>,
}

#[async_trait::async_trait]
impl Transport for Line {
    async fn send(&self, request: http::Request<Bytes>) -> Result<http::Response<Bytes>, TransportError> {
        if request.method() != "GET" {
            let (checker, path) = (&self.checker, request.uri().path());
            let body: Value = serde_json::from_slice(request.body()).unwrap_or_default();
            checker.note(format_args!(
                "  {} {path} {}",
                request.method(),
                body.get("name").unwrap_or(&body["DrainSpec"])
            ));
            checker.book().writes += 1;
            checker.book().last_write = Some(Instant::now());
            match (request.method().as_str(), &path.split('/').collect::<Vec<_>>()[2..]) {
                ("POST", ["servers"]) => checker.judge_create(&body),
                ("DELETE", ["servers", id]) => checker.judge_delete(id),
                ("POST", ["node", id, "drain"]) => checker.judge_drain(id, &body),
                _ => {}
            }
        }
        self.inner.send(request).await
    }
}
