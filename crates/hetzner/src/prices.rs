//! The price list. Amounts are net, and a type's differ by location.

use drover_core::{Prices, ProviderError};
use drover_http::Request;
use serde_json::Value;

use crate::{
    api::{Api, decode},
    ids::each,
};

pub(crate) async fn fetch(api: &Api) -> Result<Prices, ProviderError> {
    let mut reply = api.call(Request::get("/pricing")).await?;
    Ok(Prices::new(decode::<String>(&reply["pricing"]["currency"])?, reply["pricing"].take()))
}

pub(crate) fn net(price: &Value) -> Option<f64> {
    price["net"].as_str()?.parse().ok()
}

/// The monthly price of the entry of `entries` that has this name, type or ID. Where `location` is
/// not known by name, it is the lowest anywhere.
pub(crate) fn monthly(entries: &Value, reference: &str, location: Option<&Value>) -> Option<f64> {
    let meant = |entry: &&Value| {
        entry["name"] == reference
            || entry["type"] == reference
            || entry["id"].as_u64().is_some_and(|id| reference.parse() == Ok(id))
    };
    let prices = &each(entries).find(meant)?["prices"];
    let there = each(prices).find(|price| Some(&price["location"]) == location);
    there.map_or_else(
        || each(prices).filter_map(|price| net(&price["price_monthly"])).reduce(f64::min),
        |price| net(&price["price_monthly"]),
    )
}
