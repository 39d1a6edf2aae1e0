//! Tasks: their locks, their effects, and the routes that show them.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::Instant;

use super::{Cluster, Outcome, Params, Refusal, bad, config, guests::missing};
use crate::control::Faults;

/// How long a task waits for a guest's file lock.
const LOCK_WAIT: Duration = Duration::from_secs(10);
const NESTING_WARNING: &str = "Systemd 257 detected. You may need to enable nesting.";

/// What a task's success does.
pub(super) enum Then {
    Nothing,
    Create(Params),
    /// The clone's config, and the node that it moves to at the end.
    Clone(Params, String),
    Start,
    Stop,
    Resize(String, u64),
    Destroy,
}

pub(super) struct Order<'a> {
    pub(super) sort: &'a str,
    pub(super) node: &'a str,
    pub(super) vmid: u32,
    /// Where it allocates or frees volumes.
    pub(super) storages: Vec<String>,
    pub(super) failure: Option<String>,
    pub(super) then: Then,
    /// The guest that is cloned, whose ID the task bears.
    pub(super) source: Option<u32>,
}

impl<'a> Order<'a> {
    pub(super) fn new(sort: &'a str, node: &'a str, vmid: u32, then: Then) -> Self {
        Self { sort, node, vmid, storages: Vec::new(), failure: None, then, source: None }
    }
}

pub(super) struct Task {
    /// What every route shows of it.
    row: Value,
    node: String,
    vmid: u32,
    source: Option<u32>,
    /// When its guest was made, since the ID may be another's by the time that it ends.
    subject: Option<Option<Instant>>,
    storages: Vec<String>,
    failure: Option<String>,
    warned: bool,
    then: Then,
    ends: Instant,
    /// Whether the part of its effect that shows shortly before its end has happened.
    nearly_done: bool,
    ended: bool,
}

impl Task {
    pub(super) fn has_failed(&self) -> bool {
        self.ended && self.failure.is_some()
    }

    fn exit_status(&self) -> &str {
        self.failure.as_deref().unwrap_or(if self.warned { "WARNINGS: 1" } else { "OK" })
    }
}

impl Cluster {
    pub(super) fn start_task(&mut self, order: Order<'_>, faults: &mut Faults) -> Value {
        let Order { sort, node, vmid, storages, failure, then, source } = order;
        let now = Instant::now();
        let crowded = storages.iter().find(|storage| {
            let running = self.agenda.iter().map(|(_, position)| &self.tasks[*position]);
            let rivals = running.filter(|task| {
                task.node == node && task.failure.is_none() && task.storages.contains(storage)
            });
            self.allocation_limit.is_some_and(|limit| rivals.count() >= limit)
        });
        let crowded = crowded.map(|storage| {
            format!("can't lock file '/var/lock/pve-manager/pve-storage-{storage}' - got timeout")
        });
        let mut failure = failure.or(crowded).or_else(|| faults.for_task(sort));
        let mut ends = now + self.task_time;
        let guest = self.guests.get_mut(&vmid).filter(|guest| guest.node == node);
        let subject = guest.as_ref().map(|guest| guest.born);
        if let Some(guest) = guest {
            let wait =
                guest.locked_until.map_or(Duration::ZERO, |until| until.saturating_duration_since(now));
            if wait > LOCK_WAIT {
                (failure, ends) = (Some(guest.lock_timeout(vmid)), now + LOCK_WAIT);
            } else {
                ends += wait;
                guest.locked_until = Some(ends);
            }
        }
        if sort == "vzcreate" {
            failure = failure.map(|cause| {
                if cause == "unexpected status" {
                    cause
                } else {
                    format!("unable to create CT {vmid} - {cause}")
                }
            });
        }
        let (position, started) = (self.tasks.len(), self.clock.unix(now));
        let id = source.unwrap_or(vmid);
        let upid =
            format!("UPID:{node}:{position:08X}:{position:08X}:{started:08X}:{sort}:{id}:{}:", self.user);
        let row = json!({
            "upid": upid, "node": node, "pid": position, "pstart": position, "starttime": started,
            "type": sort, "id": id.to_string(), "user": self.user,
        });
        let node = node.to_owned();
        self.tasks.push(Task {
            row,
            node,
            vmid,
            source,
            subject,
            storages,
            failure,
            warned: false,
            then,
            ends,
            nearly_done: false,
            ended: false,
        });
        self.agenda.insert((ends - (ends - now).min(self.task_time) / 10, position));
        upid.into()
    }

    pub(super) fn run_tasks(&mut self, now: Instant) {
        while let Some((at, position)) = self.agenda.first().copied().filter(|(at, _)| *at <= now) {
            self.agenda.pop_first();
            let task = &mut self.tasks[position];
            task.ended = std::mem::replace(&mut task.nearly_done, true);
            self.agenda.extend((!task.ended).then_some((task.ends, position)));
            if let Some(source) =
                task.source.filter(|_| task.ended).and_then(|source| self.guests.get_mut(&source))
            {
                source.config.retain(|key, lock| key != "lock" || lock != "disk");
            }
            let Some(guest) =
                self.guests.get_mut(&task.vmid).filter(|guest| Some(guest.born) == task.subject)
            else {
                let vm = task.row["type"].as_str().is_some_and(|sort| sort.starts_with("qm"));
                task.failure.get_or_insert(missing(&task.node, task.vmid, vm));
                continue;
            };
            match (&task.then, task.ended, task.failure.is_some()) {
                (Then::Create(_) | Then::Clone(..), true, true) | (Then::Destroy, true, false) => {
                    drop(self.guests.remove(&task.vmid))
                }
                (Then::Create(config), false, false) => guest.config = config.clone(),
                (Then::Clone(config, node), false, false) => {
                    (guest.config, guest.node) = (config.clone(), node.clone())
                }
                (Then::Destroy, false, false) => {
                    (guest.config, guest.started) = (config::properties("lock=destroyed", ""), None)
                }
                (Then::Stop, true, false) => guest.started = None,
                (Then::Resize(disk, bytes), true, false) => {
                    let mut pairs =
                        config::properties(guest.config.get(disk).map_or("", String::as_str), "volume");
                    pairs.insert("size".to_owned(), config::size(*bytes));
                    guest.config.insert(disk.clone(), config::print(pairs, "mp"));
                }
                (Then::Create(_) | Then::Start, true, false) => {
                    if matches!(task.then, Then::Start)
                        || guest.hidden.get("start").is_some_and(|start| start == "1")
                    {
                        std::mem::take(&mut guest.pending)
                            .into_iter()
                            .for_each(|(key, value)| guest.set(&key, value));
                        (guest.started, guest.lease_time) = (Some(at), self.task_time / 2);
                        guest.booted_with = guest.config.clone();
                    }
                    task.warned = self.version >= 9
                        && !guest.is_vm
                        && !guest.config.get("features").is_some_and(|flags| flags.contains("nesting=1"));
                }
                _ => {}
            }
        }
    }

    fn task(&self, node: &str, upid: &str) -> Result<&Task, Refusal> {
        let position = upid.split(':').nth(2).and_then(|pid| usize::from_str_radix(pid, 16).ok());
        let position = position.ok_or_else(|| bad("upid", "unable to parse worker upid"))?;
        self.tasks
            .get(position)
            .filter(|task| task.row["upid"] == upid && task.node == node)
            .ok_or_else(|| bad("upid", "no such task"))
    }

    pub(super) fn task_status(&self, node: &str, upid: &str) -> Outcome {
        let task = self.task(node, upid)?;
        let mut status = task.row.clone();
        status["status"] = if task.ended { "stopped" } else { "running" }.into();
        if task.ended {
            status["exitstatus"] = task.exit_status().into();
        }
        Ok(status)
    }

    pub(super) fn task_log(&self, node: &str, upid: &str) -> Outcome {
        let task = self.task(node, upid)?;
        let verdict =
            format!("TASK {}{}", if task.failure.is_some() { "ERROR: " } else { "" }, task.exit_status());
        let lines = [task.warned.then(|| format!("WARN: {NESTING_WARNING}")), task.ended.then_some(verdict)];
        Ok((1..)
            .zip(lines.into_iter().flatten())
            .map(|(n, t): (u32, String)| json!({"n": n, "t": t}))
            .collect())
    }

    pub(super) fn list_tasks(&self, node: &str, params: &Params) -> Value {
        let number = |name: &str| params.get(name).and_then(|text| text.parse::<u64>().ok());
        let source = params.get("source").map_or("archive", String::as_str);
        let wanted = |task: &&Task| {
            task.node == node
                && source != if task.ended { "active" } else { "archive" }
                && task.row["starttime"].as_u64() >= number("since")
                && number("vmid").is_none_or(|vmid| u64::from(task.source.unwrap_or(task.vmid)) == vmid)
                && params.get("typefilter").is_none_or(|sort| task.row["type"] == **sort)
        };
        let mut tasks: Vec<&Task> = self.tasks.iter().rev().filter(wanted).collect();
        tasks.sort_by_key(|task| task.ended);
        let row = |task: &Task| {
            let mut row = task.row.clone();
            row["status"] = if task.ended { task.exit_status() } else { "RUNNING" }.into();
            if task.ended {
                row["endtime"] = self.clock.unix(task.ends).into();
            }
            row
        };
        tasks.into_iter().take(number("limit").unwrap_or(50) as usize).map(row).collect()
    }
}
