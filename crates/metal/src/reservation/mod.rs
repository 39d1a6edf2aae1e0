//! `metal.ip_reservation`.

mod kubernetes;

use std::sync::Arc;

use async_trait::async_trait;
use drover_core::{
    Discovery, ErrorClass, Kind, Lookup, Mark, Next, Page, Prices, Problem, Proposal, ProviderError, Receipt,
    Resource, Schema, Spec, Step, Update, cloud::Roles, value::untyped,
};
use drover_http::{Priority, Request};
use http::Method;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Value, json};

pub(crate) use self::kubernetes::{identity, mark_of};
use crate::{
    api::{self, Api, each, garbled, id_of, step},
    tags,
};

/// A block of elastic IP addresses. Deleting it gives them up for good.
#[derive(JsonSchema)]
#[expect(dead_code, reason = "it exists for its schema")]
struct Reservation {
    /// The sort of address.
    #[schemars(rename = "type", extend("enum" = ["public_ipv4", "global_ipv4", "private_ipv4", "public_ipv6"], "default" = "public_ipv4", "x-change" = "replace", "x-kept" = true))]
    kind: Option<String>,
    /// How many addresses: a power of two.
    #[schemars(range(min = 1, max = 256), extend("default" = 1, "x-change" = "replace", "x-kept" = true))]
    quantity: Option<u32>,
    /// The code of its metro, such as `da`. A global address has none.
    #[schemars(extend("x-change" = "replace", "x-kept" = true))]
    metro: Option<String>,
    /// The code of its facility, in place of a metro.
    #[schemars(extend("x-change" = "replace", "x-kept" = true))]
    facility: Option<String>,
    /// The ID of the device that has the whole block. Leave this out if something else moves it.
    #[schemars(extend("x-refers" = "metal.device"))]
    device: Option<String>,
    /// What it is for.
    #[schemars(extend("default" = ""))]
    details: Option<String>,
    /// Tags. The prefix `drover/` is reserved.
    #[serde(default)]
    #[schemars(extend("x-set" = true))]
    tags: Vec<String>,
}

#[derive(Serialize, JsonSchema)]
struct Outputs {
    /// Its first address.
    ip: Option<String>,
    /// The block, such as `192.0.2.8/30`.
    cidr: Option<String>,
}

pub(crate) struct Reservations {
    api: Arc<Api>,
    schema: Schema,
}

fn assignments(block: &Resource) -> impl Iterator<Item = &Value> {
    each(&block.private["assignments"])
}

/// The same route takes a reservation's ID, and then gives the addresses up.
fn unassign(block: &Resource) -> Option<Step> {
    let id = assignments(block).find_map(|one| id_of(one).filter(|id| api::is_id(id) && *id != block.id))?;
    Some(step(format!("unassign {id}"), &Method::DELETE, format!("/ips/{id}"), Value::Null))
}

impl Reservations {
    pub(crate) fn new(api: Arc<Api>) -> Self {
        Self { api, schema: Schema::new::<Reservation, Outputs>("metal.ip_reservation") }
    }

    /// The same routes also give VRF blocks and assignments, which are no such resource.
    fn observe(&self, item: &Value) -> Lookup {
        let text = |key: &str| item[key].as_str().unwrap_or_default();
        if ["vrf", "IPAssignment"].contains(&text("type")) || !item["assigned_to"].is_null() {
            return Lookup::Gone;
        }
        if text("type").is_empty() {
            return Lookup::Unknown(garbled("type"));
        }
        let holders: Vec<_> = each(&item["assignments"]).map(|one| id_of(&one["assigned_to"])).collect();
        let status = match text("state") {
            _ if item["management"] == true => "management",
            _ if !holders.is_empty() => "assigned",
            "" => "created",
            state => state,
        };
        let mut block = Resource::new(text("id"), text("address"), status);
        let bits = item["cidr"].as_u64();
        block.spec = untyped(json!({
            "type": item["type"], "quantity": bits.filter(|bits| (24..=32).contains(bits) && item["address_family"] != 6).map(|bits| 1 << (32 - bits)),
            "metro": item["metro"]["code"], "facility": item["facility"]["code"], "details": item["details"],
            "device": holders.first(),
        }));
        tags::read(&mut block, &item["tags"]);
        self.schema.respell(&mut block.spec);
        let cidr = item["network"]
            .as_str()
            .or(item["address"].as_str())
            .zip(bits)
            .map(|(network, bits)| format!("{network}/{bits}"));
        block.outputs = untyped(Outputs { ip: item["address"].as_str().map(str::to_owned), cidr });
        block.private = json!({"assignments": item["assignments"]});
        block.warnings.extend((status == "pending").then(|| "it awaits Equinix's approval".to_owned()));
        Lookup::Present(block)
    }

    /// Fails if a device that is not of the block's own stack has one of its addresses.
    async fn check_holders(&self, block: &Resource) -> Result<(), ProviderError> {
        for id in assignments(block).map(|one| id_of(&one["assigned_to"]).filter(|id| api::is_id(id))) {
            let id = id.ok_or_else(|| garbled("assigned_to"))?;
            let device = match self.api.call(Request::get(format!("/devices/{id}"))).await {
                Err(error) if error.class == ErrorClass::NotFound => continue,
                device => device?,
            };
            if !block
                .mark
                .as_ref()
                .is_some_and(|mark| each(&device["tags"]).any(|tag| *tag == tags::of_stack(mark)))
            {
                let name = device["hostname"].as_str().unwrap_or(id);
                return Err(ProviderError::rejected(format!(
                    "the device `{name}` has it, and is not this stack's; unassign it there first"
                )));
            }
        }
        Ok(())
    }
}

#[async_trait]
impl Kind for Reservations {
    fn schema(&self) -> &Schema {
        &self.schema
    }

    fn normalize(&self, field: &str, value: &mut Value) -> Result<(), Problem> {
        match (field, &*value) {
            ("quantity", _) if !value.as_u64().is_some_and(u64::is_power_of_two) => Err(Problem::new(
                field,
                format!("a block cannot have {value} addresses"),
                "choose 1, 2, 4, 8 and so on",
            )),
            ("device", Value::String(id)) if !api::is_id(id) => Err(Problem::new(
                field,
                format!("`{id}` is no device's ID"),
                "refer to the device as `${NAME.id}`",
            )),
            _ => tags::normalize(field, value),
        }
    }

    fn validate(&self, spec: &Spec) -> Vec<Problem> {
        let placed = ["metro", "facility"].iter().any(|field| spec.contains_key(*field));
        let lacking = !placed && spec.get("type").is_none_or(|sort| sort == "public_ipv4");
        lacking
            .then(|| Problem::new("metro", "a block needs a `metro` or a `facility`", "add one"))
            .into_iter()
            .collect()
    }

    /// The API publishes no price.
    fn monthly_cost(&self, _spec: &Spec, _prices: &Prices) -> Option<f64> {
        None
    }

    /// Metal makes those blocks itself, for the devices' own addresses.
    fn discovery(&self) -> Discovery {
        Discovery::default().excluding("$.status", Some("management"))
    }

    fn roles(&self) -> Roles<'_> {
        Roles {
            frontend: Some(&kubernetes::Addresses),
            movable: Some(&kubernetes::Addresses),
            ..Roles::default()
        }
    }

    async fn list(&self, _cursor: Option<&str>) -> Result<Page, ProviderError> {
        let request =
            Request::get(self.api.path("ips")).query("include", "assignments").priority(Priority::Discovery);
        self.api.list(request, "ip_addresses", |item| self.observe(item)).await
    }

    async fn read(&self, id: &str) -> Lookup {
        if !api::is_id(id) {
            return Lookup::Gone;
        }
        let reply = self.api.call(Request::get(format!("/ips/{id}")).query("include", "assignments")).await;
        api::lookup(reply, |item| self.observe(item))
    }

    async fn vet(&self, proposal: &Proposal) -> Result<(), ProviderError> {
        crate::device::vet(&self.api, proposal).await
    }

    async fn create(&self, spec: &Spec, mark: &Mark, _claim: Option<&str>) -> Result<Step, ProviderError> {
        let body = json!({
            "type": spec.get("type").unwrap_or(&"public_ipv4".into()), "quantity": spec.get("quantity").unwrap_or(&1.into()),
            "metro": spec.get("metro").filter(|_| !spec.contains_key("facility")), "facility": spec.get("facility"),
            "details": spec.get("details"), "tags": tags::marked(spec, Some(mark)), "fail_on_approval_required": true,
        });
        Ok(step("create", &Method::POST, self.api.path("ips"), body))
    }

    /// There is no call that moves an address.
    async fn update(&self, update: &Update) -> Result<Next, ProviderError> {
        let block = &update.resource;
        let edit = tags::edit(update, &["details"])
            .map(|body| step("update", &Method::PATCH, format!("/ips/{}", block.id), body));
        let assign = || {
            let path = format!("/devices/{}/ips", update.spec.get("device")?.as_str()?);
            Some(step("assign", &Method::POST, path, json!({"address": block.outputs.get("cidr")?})))
        };
        let next = edit.or_else(|| update.differs("device").then(|| unassign(block).or_else(assign))?);
        Ok(next.map_or(Next::Done, Next::Send))
    }

    async fn delete(&self, block: &Resource) -> Result<Next, ProviderError> {
        self.check_holders(block).await?;
        let release =
            || step("delete", &Method::DELETE, format!("/ips/{}", block.id), Value::Null).deleting();
        Ok(Next::Send(unassign(block).unwrap_or_else(release)))
    }

    async fn send(&self, step: &Step) -> Result<Receipt, ProviderError> {
        self.api.send(step).await
    }
}
