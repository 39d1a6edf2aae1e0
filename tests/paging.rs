//! A listing that never ends is an error, and a long one is not.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering},
};

use bytes::Bytes;
use drover_actors::FleetFilter;
use drover_core::{Mark, Provider};
use drover_http::{Transport, TransportError};
use serde_json::{Value, json};

use crate::support::*;

/// Gives the ID on a page, if it has one, and the number of the last page, if it tells it.
type Pages = fn(u64) -> (Option<u64>, Option<u64>);

/// Answers for Hetzner's keys and Metal's devices with pages that always lead on.
struct Endless {
    line: Arc<dyn Transport>,
    pages: Pages,
    requests: Arc<AtomicU64>,
}

#[async_trait::async_trait]
impl Transport for Endless {
    async fn send(&self, request: http::Request<Bytes>) -> Result<http::Response<Bytes>, TransportError> {
        if !["/ssh_keys", "/devices"].iter().any(|list| request.uri().path().ends_with(list)) {
            return self.line.send(request).await;
        }
        self.requests.fetch_add(1, Ordering::Relaxed);
        let mut query = request.uri().query().unwrap().split('&');
        let number: u64 = query.find_map(|pair| pair.strip_prefix("page=")).unwrap().parse().unwrap();
        let (id, last) = (self.pages)(number);
        let key = |id| json!({"id": id, "name": "k", "labels": {}, "public_key": KEY_A, "fingerprint": "f"});
        let device = |id: u64| json!({"id": id.to_string(), "state": "active"});
        let reply = json!({
            "ssh_keys": id.iter().map(key).collect::<Value>(),
            "devices": id.into_iter().map(device).collect::<Value>(),
            "meta": {
                "pagination": {"next_page": number + 1, "last_page": last},
                "last_page": last,
                "next": {"href": "more"},
            },
        });
        Ok(http::Response::new(reply.to_string().into()))
    }
}

/// Each with the most requests that it may take, and the cause that the error gives.
const ENDLESS: [(Pages, u64, &str); 5] = [
    (|number| (Some(1), Some(number + 1)), 2, "the same page comes again"),
    (|number| (Some(number), Some(1_000_000)), 1, "limit of 2500 pages"),
    (|number| (Some(number), Some(number + 1)), 25, "keeps moving away"),
    (|_| (None, None), 20, "are empty"),
    (|number| (Some(number), None), 2500, "limit of 2500 pages"),
];

fn serve(world: &mut World, pages: Pages) -> Arc<AtomicU64> {
    let requests = Arc::new(AtomicU64::new(0));
    let shared = requests.clone();
    world.tap = Box::new(move |_, _, line| Arc::new(Endless { line, pages, requests: shared.clone() }));
    world.add_metal();
    requests
}

#[test]
fn endless_pages_fail_the_listing_and_yield_none_of_it() {
    for kind in ["hetzner.ssh_key", "metal.device"] {
        for (pages, most, cause) in ENDLESS {
            simulate(async |world| {
                let requests = serve(world, pages);
                let mut filter = FleetFilter::default();
                filter.kind = Some(kind.to_owned());
                let fleet = world.engine.fleet(&filter).await.unwrap();
                assert_has(json!(fleet.errors), cause);
                assert!(
                    fleet.items.is_empty() && requests.load(Ordering::Relaxed) <= most,
                    "{kind}: {cause}"
                );
            });
        }
    }
}

#[test]
fn endless_pages_fail_a_plan_and_a_search_by_mark() {
    simulate(async |world| {
        serve(world, ENDLESS[2].0);
        assert_has(world.refusal(&stack(&[key("key", "", "")])).await, "the listing does not end");
        let kinds = world.hetzner().kinds();
        let keys = kinds.iter().find(|kind| kind.schema().kind == "hetzner.ssh_key").unwrap();
        let mark = Mark::new(&"shop".parse().unwrap(), &"key".parse().unwrap(), false);
        assert_has(keys.find(&[mark]).await.unwrap_err(), "the listing does not end");
    });
}

/// Hetzner's keys, 50 to a page.
struct ManyKeys(u64);

#[async_trait::async_trait]
impl Transport for ManyKeys {
    async fn send(&self, request: http::Request<Bytes>) -> Result<http::Response<Bytes>, TransportError> {
        let mut query = request.uri().query().unwrap_or_default().split('&');
        let number: u64 = query.find_map(|pair| pair.strip_prefix("page=")).unwrap_or("1").parse().unwrap();
        let key = |id| json!({"id": id, "name": "k", "labels": {}, "public_key": "k", "fingerprint": "f"});
        let last = self.0 / 50;
        let reply = json!({
            "ssh_keys": (number * 50..number * 50 + 50).map(key).collect::<Value>(),
            "meta": {"pagination": {"next_page": (number < last).then_some(number + 1), "last_page": last}},
        });
        Ok(http::Response::new(reply.to_string().into()))
    }
}

#[test]
fn a_fleet_of_fifty_thousand_is_listed_whole() {
    simulate(async |world| {
        world.tap = Box::new(|_, _, _| Arc::new(ManyKeys(50_000)));
        world.restart();
        let mut filter = FleetFilter::default();
        filter.kind = Some("hetzner.ssh_key".to_owned());
        let fleet = world.engine.fleet(&filter).await.unwrap();
        assert_eq!((fleet.items.len(), json!(fleet.errors)), (50_000, json!({})));
    });
}
