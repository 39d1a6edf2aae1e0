//! Volumes.

use serde_json::{Value, json};

use super::{Outcome, Project, Refusal, id_of, invalid, items::location, not_found, refuse};

/// The server that a request names, in the old way or the new.
fn assignee(body: &Value) -> &Value {
    body.get("assignee").map_or(&body["server"], |assignee| &assignee["id"])
}

fn size(body: &Value, least: u64) -> Result<u64, Refusal> {
    let size = body["size"].as_u64().filter(|size| (least..=10_240).contains(size));
    size.ok_or_else(|| invalid("size", &format!("must be from {least} to 10240")))
}

pub(super) fn check_attachable(volume: &Value, location: &Value) -> Result<(), Refusal> {
    if !volume["server"].is_null() {
        return Err(refuse(422, "volume_already_attached", "the volume is attached to a server"));
    }
    if volume["location"]["id"] != location["id"] {
        return Err(invalid("volume", "the volume and the server are in different locations"));
    }
    Ok(())
}

impl Project {
    pub(super) fn create_volume(&mut self, body: &Value) -> Result<(i64, Value), Refusal> {
        let server = assignee(body).as_i64();
        let place = match server {
            Some(server) => self.server(server).map_err(|_| invalid("server", "server not found"))?.location,
            None => location(body, "location")?,
        };
        let fields = json!({
            "size": size(body, 10)?, "location": place, "format": body["format"], "server": null, "status": "creating",
            "protection": {"delete": false}, "linux_device": format!("/dev/disk/by-id/scsi-0HC_Volume_{}", self.last_id + 1),
        });
        let id = self.add("volumes", body, fields);
        let action = self.start("create_volume", &[("volume", id)], 1.0, move |project, succeeded| {
            match project.stored(id) {
                Some(volume) if succeeded => volume["status"] = "available".into(),
                _ => project.remove(id),
            }
        });
        let next = server.map(|server| self.start_attach(id, server));
        Ok((id, json!({"action": action, "next_actions": next.as_slice()})))
    }

    /// The attachment that follows a create.
    pub(super) fn start_attach(&mut self, id: i64, server: i64) -> Value {
        self.start("attach_volume", &[("volume", id), ("server", server)], 1.0, move |project, succeeded| {
            project
                .stored(id)
                .filter(|_| succeeded)
                .into_iter()
                .for_each(|volume| volume["server"] = server.into());
        })
    }

    pub(super) fn act_on_volume(&mut self, volume: &Value, name: &str, body: &Value) -> Outcome {
        let own = ("volume", id_of(&volume["id"]));
        match (name, volume["server"].as_i64()) {
            ("attach", _) => {
                let server = id_of(&self.named("servers", "server", assignee(body))?["id"]);
                check_attachable(volume, self.server(server)?.location)?;
                self.change("attach_volume", &[own, ("server", server)], move |volume| {
                    volume["server"] = server.into()
                })
            }
            ("detach", None) => Err(refuse(422, "service_error", "the volume is not attached")),
            ("detach", Some(server)) => self
                .change("detach_volume", &[own, ("server", server)], |volume| volume["server"] = Value::Null),
            ("resize", _) => {
                let size = size(body, volume["size"].as_u64().unwrap_or(0) + 1)?;
                self.change("resize_volume", &[own], move |volume| volume["size"] = size.into())
            }
            _ => Err(not_found("route")),
        }
    }
}
