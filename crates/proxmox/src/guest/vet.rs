//! What the cluster can tell about a change before it is tried.

use std::sync::Arc;

use drover_core::{Proposal, ProviderError, value::is_known};
use serde_json::Value;

use super::{GuestKind, create::Source, rules::bytes, write};
use crate::{
    api::{flag, number, segment},
    property,
    sort::is_volume,
};

fn no(cause: String) -> Result<(), ProviderError> {
    Err(ProviderError::rejected(cause))
}

fn row<'a>(rows: &'a Value, key: &str, name: &str) -> Option<&'a Value> {
    rows.as_array()?.iter().find(|row| row[key] == name)
}

fn known_text(value: &Value) -> Option<&str> {
    value.as_str().filter(|_| is_known(value))
}

impl GuestKind {
    pub(super) async fn examine(&self, proposal: &Proposal) -> Result<(), ProviderError> {
        let changed = proposal.changed.as_ref();
        let vmid = proposal.known("vmid").and_then(number).filter(|_| !proposal.early && changed.is_none());
        if let Some(vmid) = vmid.filter(|vmid| Some(vmid.to_string()) != proposal.replaced)
            && !self.cluster.is_free(vmid).await?
        {
            return no(format!("another guest has the ID {vmid}; choose another `vmid`, or none"));
        }
        let Some(node) = changed.map(|resource| write::node(&resource.spec)).or(proposal.text("node")) else {
            return Ok(());
        };
        let is_new = |field: &str| changed.is_none_or(|resource| !resource.spec.contains_key(field));
        let volumes = proposal.spec.iter().filter(|(field, _)| is_volume(field) && is_new(field));
        let wanted: Vec<&str> = volumes
            .filter_map(|(_, volume)| known_text(&volume["storage"]))
            .chain(proposal.text("storage"))
            .collect();
        if changed.is_none() || !wanted.is_empty() {
            let storages = self.storages_of(node).await?;
            wanted.iter().try_for_each(|name| self.check_storage(node, &storages, name))?;
        }
        let vague = proposal.spec.iter().find(|(field, volume)| {
            let placed = !volume["storage"].is_null()
                || !volume["volume"].is_null()
                || proposal.whole.contains_key("storage");
            changed.is_some() && is_volume(field) && is_new(field) && volume.is_object() && !placed
        });
        if let Some((field, _)) = vague {
            return no(format!("it has no `{field}` yet; give its `storage` and `size`"));
        }
        if let Some(pool) = proposal.text("pool") {
            let pools = self.cluster.recent("/pools".to_owned(), None).await?;
            if pools.as_array().is_some_and(|pools| !pools.is_empty())
                && row(&pools, "poolid", pool).is_none()
            {
                return no(format!("there is no pool `{pool}` that the credentials may see"));
            }
        }
        let snippets = proposal.spec.get("cicustom").and_then(Value::as_object).into_iter().flatten();
        for snippet in snippets.filter_map(|(_, volume)| known_text(volume)) {
            self.check_file(node, snippet, "snippets", "snippet").await?;
        }
        if let Some(archive) = proposal.text("ostemplate") {
            self.check_file(node, archive, "vztmpl", "template").await?;
        }
        let Some(template) = proposal.known("template").and_then(number) else { return Ok(()) };
        match self.source(template).await {
            Ok(source) => self.check_clone(proposal, node, &source).await,
            // An earlier change of this apply may make it.
            Err(_) if proposal.early => Ok(()),
            Err(error) => Err(error),
        }
    }

    async fn storages_of(&self, node: &str) -> Result<Arc<Value>, ProviderError> {
        self.cluster.recent(format!("/nodes/{}/storage", segment(node)), None).await
    }

    fn check_storage(&self, node: &str, storages: &Value, name: &str) -> Result<(), ProviderError> {
        let holds = |content: &str| property::words(content).any(|word| word == self.sort.content());
        match row(storages, "storage", name) {
            None => no(format!("node {node} has no storage `{name}` that the credentials may use")),
            Some(storage) if !storage["content"].as_str().is_none_or(holds) => {
                no(format!("storage `{name}` is not set to hold a {}'s volumes", self.sort.noun()))
            }
            Some(_) => Ok(()),
        }
    }

    async fn check_file(
        &self,
        node: &str,
        volume: &str,
        content: &str,
        noun: &str,
    ) -> Result<(), ProviderError> {
        let Some((storage, _)) = volume.split_once(':') else { return Ok(()) };
        let path = format!("/nodes/{}/storage/{}/content", segment(node), segment(storage));
        let files = self.cluster.recent(path, Some(("content", content))).await?;
        // Lists are filtered by privilege without a word, so an empty one proves nothing.
        if files.as_array().is_some_and(|files| !files.is_empty()) && row(&files, "volid", volume).is_none() {
            return no(format!("node {node} has no {noun} `{volume}`"));
        }
        Ok(())
    }

    async fn check_clone(
        &self,
        proposal: &Proposal,
        node: &str,
        source: &Source,
    ) -> Result<(), ProviderError> {
        let (template, target) = (source.vmid, proposal.spec.get("storage"));
        if proposal.known("full") == Some(&Value::Bool(false)) && !source.is_template {
            return no(format!(
                "guest {template} is no template, so it has no linked clones; set `full: true`"
            ));
        }
        if proposal
            .known("unprivileged")
            .is_some_and(|wanted| Some(wanted) != source.fields.get("unprivileged"))
        {
            return no(format!("a clone is as `unprivileged` as its template {template}; remove that field"));
        }
        for (field, wanted) in
            proposal.spec.iter().filter(|(field, value)| is_volume(field) && value.is_object())
        {
            let Some(given) = source.fields.get(field) else {
                let placed = target.is_some() || !wanted["storage"].is_null();
                if wanted["volume"].is_null() && (!placed || wanted["size"].is_null()) {
                    return no(format!(
                        "template {template} has no `{field}`; give its `storage` and `size`"
                    ));
                }
                continue;
            };
            if bytes(&wanted["size"]).is_some_and(|size| Some(size) < bytes(&given["size"])) {
                let size = property::wire(&given["size"]);
                return no(format!(
                    "`{field}` has {size} in template {template}, and Proxmox only grows volumes; declare {size} or more"
                ));
            }
            let places = known_text(&wanted["storage"]).zip(known_text(target.unwrap_or(&given["storage"])));
            if let Some((wanted, given)) = places.filter(|(wanted, given)| wanted != given) {
                return no(format!(
                    "the clone's `{field}` would be on `{given}`, not `{wanted}`; set `storage: {wanted}` beside `template`"
                ));
            }
        }
        if node == source.node {
            return Ok(());
        }
        let storages = self.storages_of(&source.node).await?;
        let is_local = |name: &&str| row(&storages, "storage", name).is_some_and(|row| !flag(&row["shared"]));
        match write::storages(&source.fields).chain(proposal.text("storage")).find(is_local) {
            Some(local) => no(format!(
                "template {template} is on {0}, and a clone to {node} cannot use the local storage `{local}`; use shared storage, or `node: {0}`",
                source.node
            )),
            None => Ok(()),
        }
    }
}
