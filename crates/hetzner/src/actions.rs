//! Actions: the tasks that Hetzner's writes start.

use drover_core::{ErrorClass, ProviderError, TaskId, TaskState};
use drover_http::Request;
use serde::Deserialize;
use serde_json::Value;

use crate::api::{Api, classify, decode};

/// The API silently drops the IDs past this many in one request.
pub(crate) const BATCH: usize = 25;

#[derive(Deserialize)]
struct Action {
    id: i64,
    command: String,
    status: String,
    error: Option<Failure>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Failure {
    code: String,
    message: String,
}

/// The actions in a write's reply that have not succeeded yet.
pub(crate) fn unfinished(reply: &Value) -> Vec<TaskId> {
    let lists = ["actions", "next_actions"].into_iter().filter_map(|key| reply[key].as_array()).flatten();
    let actions = [&reply["action"]].into_iter().chain(lists).filter(|action| action["status"] != "success");
    actions.filter_map(|action| action["id"].as_i64()).map(TaskId::new).collect()
}

pub(crate) async fn poll(api: &Api, tasks: &[TaskId]) -> Result<Vec<(TaskId, TaskState)>, ProviderError> {
    let request =
        tasks.iter().fold(Request::get("/actions"), |request, task| request.query("id", task.as_str()));
    let actions: Vec<Action> = decode(&api.call(request).await?["actions"])?;
    Ok(actions.into_iter().map(|action| (TaskId::new(action.id), action.state())).collect())
}

impl Action {
    fn state(self) -> TaskState {
        match self.status.as_str() {
            "success" => TaskState::Succeeded(Vec::new()),
            "error" => {
                let Failure { code, message } = self.error.unwrap_or_default();
                let class = match classify(&code) {
                    _ if message.contains("locked") => ErrorClass::Busy,
                    // What a failed create leaves behind is not a server to carry on with unasked.
                    _ if self.command == "create_server" => ErrorClass::Rejected,
                    // A server that did not start is paid for all the same, so try again.
                    _ if self.command == "start_server" => ErrorClass::NoCapacity,
                    Some((class, _)) => class,
                    None => ErrorClass::Rejected,
                };
                TaskState::Failed(ProviderError::new(
                    class,
                    format!("{} failed: {message} ({code}, action {})", self.command, self.id),
                ))
            }
            _ => TaskState::Running,
        }
    }
}
