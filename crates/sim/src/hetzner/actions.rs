//! Actions: what they lock, and what their ends do.

use serde_json::{Value, json};
use tokio::time::Instant;

use super::{Outcome, Project, Refusal, each, id_of, not_found, query, refuse};
use crate::wire::Call;

/// The IDs past this many in one request are dropped without a word.
const BATCH: usize = 25;

/// What an action's end does. It is told whether the action succeeded.
type Effect = Box<dyn FnOnce(&mut Project, bool) + Send>;

pub(super) struct Action {
    view: Value,
    effect: Option<Effect>,
    /// The code and the message with which it will fail.
    failure: Option<(&'static str, String)>,
}

impl Project {
    pub(super) fn is_busy(&self, id: i64) -> bool {
        self.busy.contains_key(&id) || self.servers.get(&id).is_some_and(|server| server.held)
    }

    /// Starts an action on `subjects` that ends after `share` of the task time, whatever else runs.
    pub(super) fn start(
        &mut self,
        command: &str,
        subjects: &[(&str, i64)],
        share: f64,
        effect: impl FnOnce(&mut Self, bool) + Send + 'static,
    ) -> Value {
        let (id, now) = (self.next_id(), Instant::now());
        let resources: Value = subjects.iter().map(|(kind, id)| json!({"id": id, "type": kind})).collect();
        let view = json!({
            "id": id, "command": command, "status": "running", "progress": 0, "started": self.clock.rfc3339(now),
            "finished": null, "resources": resources, "error": null,
        });
        subjects.iter().for_each(|(_, id)| *self.busy.entry(*id).or_default() += 1);
        self.running.insert((now + self.task_time.mul_f64(share), id));
        let failure = self.faults.for_task(command).map(|message| ("action_failed", message));
        self.actions.insert(id, Action { view: view.clone(), effect: Some(Box::new(effect)), failure });
        view
    }

    pub(super) fn will_fail(&self, action: &Value) -> bool {
        self.actions.get(&id_of(&action["id"])).is_some_and(|action| action.failure.is_some())
    }

    pub(super) fn doom(&mut self, action: &Value, code: &'static str, message: &str) {
        self.actions
            .entry(id_of(&action["id"]))
            .and_modify(|action| action.failure = Some((code, message.to_owned())));
    }

    /// Starts an action, unless another is running on one of `subjects`.
    pub(super) fn act(
        &mut self,
        command: &str,
        subjects: &[(&str, i64)],
        success: impl FnOnce(&mut Self) + Send + 'static,
    ) -> Result<Value, Refusal> {
        let clash = subjects.iter().find(|(_, id)| self.is_busy(*id)).map(|(kind, _)| *kind);
        match clash {
            Some("network" | "firewall" | "placement_group") => {
                return Err(refuse(409, "conflict", "the resource changed during the request"));
            }
            Some(kind) if !(kind == "server" && self.settings.late_locks) => {
                return Err(refuse(423, "locked", format!("{kind} is locked")));
            }
            _ => {}
        }
        let action = self.start(command, subjects, 1.0, |project, succeeded| {
            if succeeded {
                success(project);
            }
        });
        if clash.is_some() {
            self.doom(&action, "unknown_error", "cannot perform operation because server is locked");
        }
        Ok(action)
    }

    /// As [`Project::act`], for an action that changes its first subject, and as a whole reply.
    pub(super) fn change(
        &mut self,
        command: &str,
        subjects: &[(&str, i64)],
        edit: impl FnOnce(&mut Value) + Send + 'static,
    ) -> Outcome {
        let id = subjects[0].1;
        let action = self.act(command, subjects, move |project| project.stored(id).map_or((), edit))?;
        Ok((201, json!({"action": action})))
    }

    pub(super) fn end_actions(&mut self, now: Instant) {
        while let Some((ended, id)) = self.running.first().copied().filter(|(ends, _)| *ends <= now) {
            self.running.pop_first();
            let Some(action) = self.actions.get_mut(&id) else { continue };
            let failure = action.failure.take();
            action.view["status"] = if failure.is_some() { "error" } else { "success" }.into();
            action.view["progress"] = 100.into();
            action.view["finished"] = self.clock.rfc3339(ended).into();
            action.view["error"] =
                failure.as_ref().map(|(code, message)| json!({"code": code, "message": message})).into();
            for subject in each(&action.view["resources"]).map(|resource| id_of(&resource["id"])) {
                let left = self.busy.remove(&subject).unwrap_or(1) - 1;
                self.busy.extend((left > 0).then_some((subject, left)));
            }
            if let Some(effect) = action.effect.take() {
                effect(self, failure.is_none());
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

    pub(super) fn actions_on(&self, call: &Call, plural: &str, subject: Option<i64>) -> Outcome {
        let meant = |resource: &Value| {
            resource["type"] == plural.trim_end_matches('s') && subject.is_none_or(|id| resource["id"] == id)
        };
        let asked =
            |id: &i64| call.first("id").is_none() || call.all("id").any(|asked| asked == id.to_string());
        let actions = self
            .actions
            .iter()
            .filter(|(id, action)| asked(id) && each(&action.view["resources"]).any(meant));
        query::list(call, "actions", actions.map(|(_, action)| &action.view))
    }
}
