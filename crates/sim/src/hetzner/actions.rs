//! Actions, and what their ends do to servers.

use serde_json::{Value, json};
use tokio::time::Instant;

use super::{Outcome, Project, not_found, query, refuse};
use crate::{control::Faults, wire::Call};

/// The IDs past this many in one request are dropped without a word.
const BATCH: usize = 25;

pub(super) struct Action {
    view: Value,
    server: i64,
    then: Then,
    failure: Option<String>,
}

/// What an action's success does.
pub(super) enum Then {
    Status(&'static str),
    Shutdown,
    Retype(&'static Value, bool),
    Protect(bool),
    Remove,
}

impl Project {
    /// Starts an action that ends after `share` of the task time.
    pub(super) fn start(
        &mut self,
        command: &str,
        server: i64,
        share: f64,
        then: Then,
        faults: &mut Faults,
    ) -> Value {
        let (id, now) = (self.next_id(), Instant::now());
        let view = json!({
            "id": id, "command": command, "status": "running", "progress": 0, "started": self.clock.rfc3339(now),
            "finished": null, "resources": [{"id": server, "type": "server"}], "error": null,
        });
        self.servers.entry(server).and_modify(|server| server.actions += 1);
        self.running.insert((now + self.task_time.mul_f64(share), id));
        self.actions
            .insert(id, Action { view: view.clone(), server, then, failure: faults.for_task(command) });
        view
    }

    pub(super) fn end_actions(&mut self, now: Instant) {
        while let Some((ended, id)) = self.running.first().copied().filter(|(ends, _)| *ends <= now) {
            self.running.pop_first();
            let Some(action) = self.actions.get_mut(&id) else { continue };
            let mut server = self.servers.get_mut(&action.server);
            let stillborn = server.as_ref().is_some_and(|server| server.stillborn && server.actions == 1);
            let failure =
                action.failure.take().or(stillborn.then(|| "the server was not created".to_owned()));
            action.view["status"] = if failure.is_some() { "error" } else { "success" }.into();
            action.view["progress"] = 100.into();
            action.view["finished"] = self.clock.rfc3339(ended).into();
            action.view["error"] =
                failure.as_ref().map(|message| json!({"code": "action_failed", "message": message})).into();
            let Some(server) = server.take() else { continue };
            server.actions -= 1;
            server.stillborn =
                failure.is_some() && action.view["command"] == "create_server" && server.actions > 0;
            match (&action.then, failure) {
                (Then::Status(_) | Then::Remove, Some(_)) => server.summary["status"] = "off".into(),
                (_, Some(_)) => {}
                (Then::Status(status), _) => server.summary["status"] = (*status).into(),
                (Then::Shutdown, _) if self.settings.ignore_shutdown => {}
                (Then::Shutdown, _) => server.summary["status"] = "off".into(),
                (Then::Retype(server_type, upgrade_disk), _) => {
                    server.server_type = server_type;
                    server.summary["status"] = "running".into();
                    if *upgrade_disk {
                        server.summary["primary_disk_size"] = server_type["disk"].clone();
                    }
                }
                (Then::Protect(on), _) => server.summary["protection"] = json!({"delete": on, "rebuild": on}),
                (Then::Remove, _) => drop(self.servers.remove(&action.server)),
            }
        }
    }

    pub(super) fn action(&self, id: i64) -> Outcome {
        Ok((200, json!({"action": self.actions.get(&id).ok_or_else(|| not_found("action"))?.view})))
    }

    pub(super) fn actions_by_id(&self, call: &Call) -> Outcome {
        call.first("id").ok_or_else(|| {
            refuse(410, "deprecated_api_endpoint", "listing all actions was removed; give `id`")
        })?;
        let found =
            call.all("id").take(BATCH).filter_map(|id| Some(&self.actions.get(&id.parse().ok()?)?.view));
        Ok((200, json!({"actions": found.collect::<Vec<_>>()})))
    }

    pub(super) fn server_actions(&self, call: &Call, server: Option<i64>) -> Outcome {
        let asked =
            |id: &i64| call.first("id").is_none() || call.all("id").any(|asked| asked == id.to_string());
        let actions = self
            .actions
            .iter()
            .filter(|(id, action)| asked(id) && server.is_none_or(|server| action.server == server));
        query::list(call, "actions", actions.map(|(_, action)| &action.view))
    }
}
