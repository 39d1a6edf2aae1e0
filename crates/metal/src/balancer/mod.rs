//! `metal.load_balancer`: the balancers of Kubernetes Services.
//!
//! Nothing in this API has tags. A balancer's name says whose it is, in the way of Equinix's own
//! controller, and so stands for the mark. No manifest can therefore declare one.

mod client;
mod steps;

use std::sync::Arc;

use async_trait::async_trait;
use drover_core::{
    Discovery, Kind, Lookup, Mark, Next, Page, Prices, Problem, ProviderError, Receipt, Resource, Schema,
    Spec, Step, Update,
    cloud::{Delivery, Exposure, Frontend, Placement, Roles, Service, addresses},
    value::untyped,
};
use drover_http::{Request, Transport};
use futures_util::future::try_join_all;
use http::Method;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Value, json};

use self::{client::Lbaas, steps::Steps};
use crate::{
    MetalConfig,
    api::{self, each, garbled, step},
    reservation::{identity, mark_of},
};

const PROVIDER: &str = "loadpvd-gOB_-byp5ebFo7A3LHv2B";
const LOCATIONS: [(&str, &str); 3] = [
    ("da", "lctnloc--uxs0GLeAELHKV8GxO_AI"),
    ("ny", "lctnloc-Vy-1Qpw31mPi6RJQwVf9A"),
    ("sv", "lctnloc-H5rl2M2VL5dcFmdxhbEKx"),
];
const ID_ANNOTATION: &str = "equinix.com/loadbalancerID";

/// The managed load balancer of a Kubernetes Service.
#[derive(JsonSchema)]
#[expect(dead_code, reason = "it exists for its schema")]
struct Balancer {
    /// Its name.
    #[schemars(extend("x-change" = "replace"))]
    name: String,
    /// The code of its metro.
    #[schemars(extend("enum" = ["da", "ny", "sv"], "x-change" = "replace", "x-kept" = true))]
    metro: Option<String>,
    /// Where it listens.
    #[schemars(extend("x-set" = true, "default" = []))]
    ports: Option<Vec<Listener>>,
}

#[derive(JsonSchema)]
#[expect(dead_code, reason = "it exists for its schema")]
struct Listener {
    /// The port.
    number: u32,
    /// Its protocol.
    #[schemars(extend("enum" = ["tcp", "udp"]))]
    protocol: Option<String>,
    /// Where its traffic goes, each as `address:port`.
    #[schemars(extend("x-set" = true, "default" = []))]
    origins: Option<Vec<String>>,
}

#[derive(Serialize, JsonSchema)]
struct Outputs {
    /// Its addresses.
    addresses: Vec<String>,
}

pub(crate) struct Balancers {
    api: Lbaas,
    /// The path of the project's balancers.
    path: String,
    schema: Schema,
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn target(origin: &Value) -> String {
    format!("{}:{}", text(&origin["target"]), origin["port_number"])
}

impl Balancers {
    pub(crate) fn new(
        config: &MetalConfig,
        project: &str,
        transport: Arc<dyn Transport>,
    ) -> Result<Self, Problem> {
        Ok(Self {
            api: Lbaas::new(config, transport)?,
            path: format!("/v1/projects/{project}/loadbalancers"),
            schema: Schema::new::<Balancer, Outputs>("metal.load_balancer"),
        })
    }

    /// The project's balancers, and its pools.
    async fn survey(&self) -> Result<(Vec<Value>, Vec<Value>), ProviderError> {
        let pools = self.api.list(format!("{}/pools", self.path), "pools").await?;
        Ok((self.api.list(self.path.clone(), "loadbalancers").await?, pools))
    }

    /// Under `private` go its listeners, each with its pool and that one's origins, and the pools that
    /// bear its name and that no balancer uses.
    async fn observe(
        &self,
        item: &Value,
        (all, pools): &(Vec<Value>, Vec<Value>),
    ) -> Result<Resource, ProviderError> {
        let id = item["id"].as_str().filter(|id| api::is_id(id)).ok_or_else(|| garbled("id"))?;
        let listeners = try_join_all(each(&item["ports"]).enumerate().map(async |(at, port)| {
            let own = &item["pools"][at][0];
            let Some(pool) = own["id"].as_str() else { return Ok(json!({"port": port})) };
            let origins = self.api.list(format!("/v1/loadbalancers/pools/{pool}/origins"), "origins").await?;
            let pool = pools.iter().find(|one| one["id"] == pool).unwrap_or(own);
            Ok::<_, ProviderError>(json!({"port": port, "pool": pool, "origins": origins}))
        }));
        let (listeners, name) = (listeners.await?, text(&item["name"]));
        let used = || all.iter().chain([item]).flat_map(|one| each(&one["pools"])).flat_map(each);
        let spare = pools.iter().filter(|pool| {
            text(&pool["name"]).starts_with(&format!("{name}-pool-"))
                && used().all(|used| used["id"] != pool["id"])
        });
        let ports = listeners.iter().map(|one| {
            json!({"number": one["port"]["number"], "protocol": one["pool"]["protocol"], "origins": each(&one["origins"]).map(target).collect::<Value>()})
        });
        let metro = LOCATIONS
            .iter()
            .find(|(_, location)| item["location"]["id"] == *location)
            .map(|(metro, _)| metro);
        let mut balancer = Resource::new(id, name, "active");
        balancer.mark = mark_of(name);
        balancer.spec = untyped(json!({"name": name, "metro": metro, "ports": ports.collect::<Value>()}));
        self.schema.respell(&mut balancer.spec);
        balancer.outputs =
            untyped(Outputs { addresses: each(&item["ips"]).map(|ip| text(ip).to_owned()).collect() });
        balancer.private = json!({"listeners": listeners, "spare": spare.collect::<Vec<_>>()});
        Ok(balancer)
    }
}

fn undeclarable() -> ProviderError {
    ProviderError::rejected(
        "Metal's balancers cannot carry a mark, so only a Kubernetes Service can have one",
    )
}

#[async_trait]
impl Kind for Balancers {
    fn schema(&self) -> &Schema {
        &self.schema
    }

    fn monthly_cost(&self, _spec: &Spec, _prices: &Prices) -> Option<f64> {
        None
    }

    /// One that is no Service's could not be adopted.
    fn discovery(&self) -> Discovery {
        Discovery::default().excluding("$.id", None)
    }

    fn roles(&self) -> Roles<'_> {
        Roles { frontend: Some(self), ..Roles::default() }
    }

    async fn list(&self, _cursor: Option<&str>) -> Result<Page, ProviderError> {
        let survey = self.survey().await?;
        Ok(Page::new(try_join_all(survey.0.iter().map(|item| self.observe(item, &survey))).await?, None))
    }

    async fn read(&self, id: &str) -> Lookup {
        if !api::is_id(id) {
            return Lookup::Gone;
        }
        match self.api.call(Request::get(format!("/v1/loadbalancers/{id}"))).await {
            Ok(item) => async { self.observe(&item, &self.survey().await?).await }
                .await
                .map_or_else(Lookup::Unknown, Lookup::Present),
            failed => api::lookup(failed, |_| Lookup::Gone),
        }
    }

    async fn create(&self, spec: &Spec, mark: &Mark, _claim: Option<&str>) -> Result<Step, ProviderError> {
        let name = spec
            .get("name")
            .map(text)
            .filter(|name| mark_of(name).as_ref() == Some(mark))
            .ok_or_else(undeclarable)?;
        let location = LOCATIONS.iter().find(|(metro, _)| spec.get("metro").is_some_and(|own| own == metro));
        let (_, location) = location.ok_or_else(|| {
            ProviderError::rejected("it has no metro; name one in the mode, as in `emlb:///da`")
        })?;
        Ok(step(
            "create",
            &Method::POST,
            self.path.clone(),
            json!({"name": name, "location_id": location, "provider_id": PROVIDER}),
        ))
    }

    async fn update(&self, update: &Update) -> Result<Next, ProviderError> {
        if update.mark_differs() {
            return Err(undeclarable());
        }
        let wanted = update.wanted().remove("ports").unwrap_or_default();
        Ok(Steps::new(&self.path, &update.resource).towards(&wanted).map_or(Next::Done, Next::Send))
    }

    /// Its pools would outlive it, so they go first.
    async fn delete(&self, balancer: &Resource) -> Result<Next, ProviderError> {
        let last = || {
            step("delete", &Method::DELETE, format!("/v1/loadbalancers/{}", balancer.id), Value::Null)
                .deleting()
        };
        Ok(Next::Send(Steps::new(&self.path, balancer).towards(&Value::Null).unwrap_or_else(last)))
    }

    async fn send(&self, step: &Step) -> Result<Receipt, ProviderError> {
        api::receipt(step, &self.api.call(api::request(step)).await?)
    }
}

impl Frontend for Balancers {
    fn delivery(&self) -> Delivery {
        Delivery::Balanced("emlb")
    }

    fn spec(
        &self,
        service: &Service,
        placement: &Placement,
        existing: Option<&Resource>,
    ) -> Result<Spec, String> {
        let targets = || service.backends.iter().flat_map(|node| &node.external).filter(|ip| ip.is_ipv4());
        let ports = service.ports.iter().map(|port| {
            if service.ports.iter().filter(|other| other.port == port.port).count() > 1 {
                return Err(format!("port {} has two protocols, and a balancer's port has one", port.port));
            }
            let target = port.target()?;
            Ok(json!({"number": port.port, "protocol": port.protocol, "origins": targets().map(|ip| format!("{ip}:{target}")).collect::<Value>()}))
        });
        Ok(untyped(json!({
            "name": identity(service).join(":"), "metro": placement.metro.as_ref().filter(|_| existing.is_none()),
            "ports": ports.collect::<Result<Value, String>>()?,
        })))
    }

    fn wiring(&self) -> &'static [&'static str] {
        &["ports"]
    }

    fn named_by<'a>(&self, service: &'a Service) -> Option<&'a str> {
        service.annotation(ID_ANNOTATION)
    }

    fn expose(&self, _service: &Service, balancer: &Resource) -> Exposure {
        let metro = balancer
            .spec
            .get("metro")
            .map(|metro| ("equinix.com/loadbalancerMetro".to_owned(), text(metro).to_owned()));
        Exposure {
            addresses: addresses(balancer.outputs.get("addresses").into_iter().flat_map(each)),
            annotations: [(ID_ANNOTATION.to_owned(), balancer.id.clone())].into_iter().chain(metro).collect(),
            ..Exposure::default()
        }
    }
}
