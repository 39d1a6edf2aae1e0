//! The state of tasks, with one request per node where that will do.

use std::{
    collections::BTreeMap,
    sync::atomic::{AtomicUsize, Ordering},
};

use drover_core::{ErrorClass, ProviderError, TaskId, TaskState, text::is_hostname};
use drover_http::Request;
use futures_util::future::join_all;
use serde_json::Value;

use crate::{
    api::{Api, segment},
    errors::classify,
};

/// The list learns late that a task has ended, so each is also asked about on one poll in this many.
const DIRECT_EVERY: usize = 16;

/// `UPID:<node>:<pid>:<pstart>:<starttime>:<type>:<id>:<user>:`
#[derive(Debug, PartialEq)]
struct Upid<'a> {
    whole: &'a str,
    node: &'a str,
    started: u64,
}

impl<'a> Upid<'a> {
    fn parse(whole: &'a str) -> Option<Self> {
        let mut fields = whole.strip_prefix("UPID:")?.split(':');
        Some(Self {
            whole,
            node: fields.next().filter(|node| is_hostname(node))?,
            started: u64::from_str_radix(fields.nth(2)?, 16).ok()?,
        })
    }

    fn path(&self, leaf: &str) -> String {
        format!("/nodes/{}/tasks/{}/{leaf}", segment(self.node), segment(self.whole))
    }
}

#[derive(Default)]
pub(crate) struct Tasks {
    polls: AtomicUsize,
}

fn lost(cause: &str) -> TaskState {
    TaskState::Failed(ProviderError::new(ErrorClass::OutcomeUnknown, cause))
}

impl Tasks {
    pub(crate) async fn poll(
        &self,
        api: &Api,
        tasks: &[TaskId],
    ) -> Result<Vec<(TaskId, TaskState)>, ProviderError> {
        let round = self.polls.fetch_add(1, Ordering::Relaxed);
        let (mut nodes, mut states) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
        for task in tasks {
            match Upid::parse(task.as_str()) {
                Some(upid) => nodes.entry(upid.node).or_default().push(upid),
                None => states.push((task.clone(), lost("its task ID cannot be read"))),
            }
        }
        let mut failure = None;
        for answer in join_all(nodes.iter().map(|(node, upids)| poll_node(api, node, upids, round)))
            .await
            .into_iter()
            .flatten()
        {
            states.extend(answer.map_err(|error| failure = Some(error)));
        }
        // A dead node must not hide the answers of the others.
        failure.filter(|_| states.is_empty()).map_or(Ok(states), Err)
    }
}

async fn poll_node(
    api: &Api,
    node: &str,
    upids: &[Upid<'_>],
    round: usize,
) -> Vec<Result<(TaskId, TaskState), ProviderError>> {
    let mut rows = Vec::new();
    if let (Some(since), 2..) = (upids.iter().map(|upid| upid.started).min(), upids.len()) {
        let list = Request::get(format!("/nodes/{}/tasks", segment(node))).query("source", "all");
        match api.rows(list.query("since", since).query("limit", 1000)).await {
            Ok(listed) => rows = listed,
            Err(error) if error.class == ErrorClass::Unavailable => return vec![Err(error)],
            Err(_) => {}
        }
    }
    let rows = &rows;
    join_all(upids.iter().enumerate().map(async |(position, upid)| {
        let state = match rows.iter().find(|row| row["upid"] == upid.whole) {
            Some(row) if !row["endtime"].is_null() => verdict(api, upid, &row["status"]).await,
            Some(_) if !(round + position + 1).is_multiple_of(DIRECT_EVERY) => TaskState::Running,
            _ => match api.get(upid.path("status")).await {
                Ok(status) if status["status"] == "stopped" => {
                    verdict(api, upid, &status["exitstatus"]).await
                }
                Ok(_) => TaskState::Running,
                Err(error) if error.message.contains("no such task") => {
                    lost("its node no longer knows the task")
                }
                Err(error) => return Err(error),
            },
        };
        Ok((TaskId::new(upid.whole), state))
    }))
    .await
}

async fn verdict(api: &Api, upid: &Upid<'_>, exit_status: &Value) -> TaskState {
    match exit_status.as_str() {
        None => lost("its task ended with no verdict"),
        Some("OK") => TaskState::Succeeded(Vec::new()),
        Some(count) if count.starts_with("WARNINGS") => {
            let log = api.rows(Request::get(upid.path("log")).query("limit", 500)).await.unwrap_or_default();
            let lines = log.iter().filter_map(|line| line["t"].as_str()?.strip_prefix("WARN: "));
            let warnings: Vec<String> = lines.map(str::to_owned).collect();
            TaskState::Succeeded(if warnings.is_empty() {
                vec![format!("{count}; see task {}", upid.whole)]
            } else {
                warnings
            })
        }
        Some(error) => TaskState::Failed(ProviderError::new(
            classify(error).unwrap_or(ErrorClass::Rejected),
            error.trim(),
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_task_id_gives_its_node_and_start() {
        let whole = "UPID:pve2:0000A1B2:1008D5A17:6000000F:vzcreate:100:ops@pve!ci:";
        assert_eq!(Upid::parse(whole), Some(Upid { whole, node: "pve2", started: 0x6000_000F }));
        assert_eq!(Upid::parse("UPID:pve2:1"), None);
    }
}

#[cfg(test)]
mod fuzz {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn a_task_id_leads_to_its_own_route_or_to_none(text in r"UPID:(pve1|[./?#%]|.){0,3}(:([0-9A-F+]{0,18}|.)){0,7}") {
            if let Some(upid) = Upid::parse(&text) {
                let path = upid.path("status");
                let segments: Vec<&str> = path.split('/').skip(1).collect();
                prop_assert!(segments.len() == 5 && !path.contains(['?', '#']), "{path}");
                prop_assert!(!segments.iter().any(|segment| ["", ".", ".."].contains(segment)), "{path}");
            }
        }
    }
}
