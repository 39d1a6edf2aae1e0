//! Injected faults.

use std::time::Duration;

use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

use crate::wire::Call;

/// What happens to a request that a fault matches.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Effect {
    /// It is carried out, and the connection breaks before the reply.
    LoseReply,
    /// The connection breaks before it is carried out.
    LoseRequest,
    /// The connection breaks, and it is carried out later.
    ArriveLate,
    /// It is answered with an error.
    Error,
    /// It is carried out, and answered with an error all the same.
    ErrorAfter,
    /// It is neither carried out nor answered.
    Hang,
    /// It is carried out, and never answered.
    HangAfter,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Fault {
    /// `METHOD /path`, in which `*` stands for any text.
    request: String,
    pub(crate) effect: Effect,
    #[serde(default = "server_error")]
    pub(crate) status: u16,
    pub(crate) code: Option<String>,
    #[serde(default = "injected")]
    pub(crate) message: String,
    /// How late it arrives.
    #[serde(default = "five")]
    pub(crate) seconds: u16,
    /// How many matches to let pass first.
    #[serde(default)]
    skip: u32,
    /// How many to hit. Without it, all.
    times: Option<u32>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct TaskFault {
    /// Hetzner's command or Proxmox's task type.
    task: String,
    #[serde(default = "injected")]
    message: String,
    times: Option<u32>,
}

fn server_error() -> u16 {
    500
}

fn five() -> u16 {
    5
}

fn injected() -> String {
    "injected fault".to_owned()
}

#[derive(Deserialize)]
#[serde(tag = "do", rename_all = "snake_case")]
enum Command {
    Fault(Fault),
    FailTask(TaskFault),
    ClearFaults,
}

#[derive(Default)]
pub(crate) struct Faults {
    calls: Vec<Fault>,
    tasks: Vec<TaskFault>,
}

pub(crate) fn parse<T: DeserializeOwned>(command: Value) -> Result<T, String> {
    serde_json::from_value(command).map_err(|error| error.to_string())
}

pub(crate) fn seconds(seconds: f64) -> Result<Duration, String> {
    let duration =
        Duration::try_from_secs_f64(seconds).ok().filter(|duration| duration.as_secs() <= 30 * 86_400);
    duration.ok_or_else(|| format!("{seconds} is not a number of seconds from 0 to 30 days"))
}

fn spend(times: &mut Option<u32>) -> bool {
    let left = *times != Some(0);
    *times = times.map(|times| times.saturating_sub(1));
    left
}

fn matches(pattern: &str, text: &str) -> bool {
    let mut parts = pattern.split('*');
    let Some(mut rest) = text.strip_prefix(parts.next().unwrap_or_default()) else { return false };
    let Some(last) = parts.next_back() else { return rest.is_empty() };
    parts.all(|part| rest.split_once(part).map(|(_, after)| rest = after).is_some()) && rest.ends_with(last)
}

impl Faults {
    pub(crate) fn control(&mut self, command: Value) -> Result<(), String> {
        match parse(command)? {
            Command::Fault(fault) => self.calls.push(fault),
            Command::FailTask(fault) => self.tasks.push(fault),
            Command::ClearFaults => *self = Self::default(),
        }
        Ok(())
    }

    pub(crate) fn for_call(&mut self, call: &Call) -> Option<Fault> {
        let line = format!("{} {}", call.method, call.path);
        self.calls.iter_mut().filter(|fault| matches(&fault.request, &line)).find_map(|fault| {
            let skipped = fault.skip > 0;
            fault.skip = fault.skip.saturating_sub(1);
            (!skipped && spend(&mut fault.times)).then(|| fault.clone())
        })
    }

    /// The message with which a task of this sort is to fail.
    pub(crate) fn for_task(&mut self, sort: &str) -> Option<String> {
        self.tasks
            .iter_mut()
            .filter(|fault| fault.task == sort)
            .find_map(|fault| spend(&mut fault.times).then(|| fault.message.clone()))
    }
}
