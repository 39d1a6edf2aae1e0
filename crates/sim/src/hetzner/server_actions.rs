//! The actions on a server that exists.

use serde_json::{Value, json};

use super::{Outcome, Project, drop_where, each, id_of, invalid, networks::overlap, not_found, push, refuse};

impl Project {
    pub(super) fn act_on_server(&mut self, id: i64, name: &str, body: &Value) -> Outcome {
        let server = self.server(id)?;
        let (own, summary) = (("server", id), &server.summary);
        let set = |field: &'static str, value: Value| move |server: &mut Value| server[field] = value;
        let joined = each(&summary["private_net"]).any(|net| net["network"] == body["network"]);
        let network = id_of(&body["network"]);
        match name {
            _ if self.is_busy(id) && !self.settings.late_locks => {
                Err(refuse(423, "locked", "server is locked"))
            }
            "poweron" => self.change("start_server", &[own], set("status", "running".into())),
            "poweroff" => self.change("stop_server", &[own], set("status", "off".into())),
            "reboot" => self.change("reboot_server", &[own], set("status", "running".into())),
            "shutdown" if self.settings.ignore_shutdown => self.change("shutdown_server", &[own], |_| {}),
            "shutdown" => self.change("shutdown_server", &[own], set("status", "off".into())),
            "enable_backup" => self.change(name, &[own], set("backup_window", "22-02".into())),
            "disable_backup" => self.change(name, &[own], set("backup_window", Value::Null)),
            "change_protection" if body["delete"] != body["rebuild"] => {
                Err(invalid("delete", "delete and rebuild must be equal"))
            }
            "change_protection" => {
                let on = body["delete"] == true;
                self.change(name, &[own], set("protection", json!({"delete": on, "rebuild": on})))
            }
            "change_type" | "add_to_placement_group" if summary["status"] != "off" => {
                Err(refuse(422, "server_not_stopped", "the server must be off"))
            }
            "change_type" => self.change_type(id, body),
            "add_to_placement_group" if !summary["placement_group"].is_null() => {
                Err(refuse(422, "already_in_placement_group", "the server is in a placement group"))
            }
            "add_to_placement_group" => {
                let group = &body["placement_group"];
                self.check_room_in(group)?;
                self.change(
                    name,
                    &[own, ("placement_group", id_of(group))],
                    set("placement_group", group.clone()),
                )
            }
            "remove_from_placement_group" => self.change(name, &[own], set("placement_group", Value::Null)),
            "attach_to_network" if joined => {
                Err(refuse(422, "server_already_attached", "the server is in this network"))
            }
            "attach_to_network" => {
                let range =
                    |id: &Value| self.named("networks", "network", id).map(|network| &network["ip_range"]);
                let wanted = range(&body["network"])?;
                if each(&summary["private_net"])
                    .any(|net| range(&net["network"]).is_ok_and(|own| overlap(own, wanted)))
                {
                    return Err(refuse(422, "networks_overlap", "it overlaps a network of the server"));
                }
                let lease = self.lease(&body["network"], server.location, &body["ip"])?;
                self.change(name, &[own, ("network", network)], |server| {
                    push(&mut server["private_net"], lease)
                })
            }
            "detach_from_network" if !joined => {
                Err(refuse(422, "server_not_attached_to_network", "the server is not in this network"))
            }
            "detach_from_network" => self.change(name, &[own, ("network", network)], move |server| {
                drop_where(&mut server["private_net"], |net| net["network"] == network);
            }),
            _ => Err(not_found("route")),
        }
    }

    fn change_type(&mut self, id: i64, body: &Value) -> Outcome {
        let upgrade_disk = body["upgrade_disk"]
            .as_bool()
            .ok_or_else(|| invalid("upgrade_disk", "missing data for required field"))?;
        let (server, wanted) = (self.server(id)?, self.orderable(&body["server_type"])?);
        let too_small = wanted["disk"].as_u64() < server.summary["primary_disk_size"].as_u64();
        if too_small || wanted["architecture"] != server.server_type["architecture"] {
            return Err(refuse(422, "invalid_server_type", "the server type does not fit this server"));
        }
        let action = self.act("change_server_type", &[("server", id)], move |project| {
            let Some(server) = project.servers.get_mut(&id) else { return };
            server.server_type = wanted;
            server.summary["status"] = "running".into();
            if upgrade_disk {
                server.summary["primary_disk_size"] = wanted["disk"].clone();
            }
        })?;
        Ok((201, json!({"action": action})))
    }
}
