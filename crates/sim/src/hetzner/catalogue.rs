//! Locations, types and images. The prices are made up.

use std::sync::LazyLock;

use serde_json::{Value, json};

static LOCATIONS: LazyLock<Vec<Value>> = LazyLock::new(|| {
    let places = [
        ("fsn1", "Falkenstein", "DE", "eu-central", 50.5, 12.4),
        ("nbg1", "Nuremberg", "DE", "eu-central", 49.5, 11.1),
        ("hel1", "Helsinki", "FI", "eu-central", 60.2, 24.9),
        ("ash", "Ashburn", "US", "us-east", 39.0, -77.5),
        ("hil", "Hillsboro", "US", "us-west", 45.5, -123.0),
        ("sin", "Singapore", "SG", "ap-southeast", 1.3, 103.8),
    ];
    let entry = |(id, (name, city, country, zone, latitude, longitude))| {
        json!({
            "id": id, "name": name, "description": city, "city": city, "country": country,
            "network_zone": zone, "latitude": latitude, "longitude": longitude,
        })
    };
    (1..).zip(places).map(entry).collect()
});

fn money(net: f64) -> Value {
    json!({"net": format!("{net:.4}"), "gross": format!("{:.4}", net * 1.19)})
}

/// The price in each location. Singapore costs half as much again.
fn prices(monthly: f64) -> Value {
    let price = |at: &Value| {
        let monthly = if at["name"] == "sin" { monthly * 1.5 } else { monthly };
        json!({
            "location": at["name"], "price_hourly": money(monthly / 624.0), "price_monthly": money(monthly),
            "included_traffic": 20_u64 << 40, "price_per_tb_traffic": money(1.0),
        })
    };
    LOCATIONS.iter().map(price).collect()
}

static BALANCER_TYPES: LazyLock<Vec<Value>> = LazyLock::new(|| {
    let entry = |(id, (name, services, targets, monthly)): (i32, (&str, i32, i32, f64))| {
        json!({
            "id": id, "name": name, "description": name.to_uppercase(), "max_services": services, "max_targets": targets,
            "max_connections": 2000 * services, "max_assigned_certificates": 2 * services, "deprecation": null,
            "prices": prices(monthly),
        })
    };
    (301..).zip([("lb11", 5, 25, 6.0), ("lb21", 15, 75, 17.0), ("lb31", 30, 150, 33.0)]).map(entry).collect()
});

pub(super) fn pricing() -> Value {
    let listed = |types: &[Value]| -> Value {
        types
            .iter()
            .map(|one| json!({"id": one["id"], "name": one["name"], "prices": one["prices"]}))
            .collect()
    };
    json!({
        "currency": "EUR", "vat_rate": "19.00", "server_types": listed(&SERVER_TYPES), "load_balancer_types": listed(&BALANCER_TYPES),
        "primary_ips": [{"type": "ipv4", "prices": prices(0.5)}], "floating_ip": {"price_monthly": money(3.0)},
        "floating_ips": [{"type": "ipv4", "prices": prices(3.0)}, {"type": "ipv6", "prices": prices(1.0)}],
        "volume": {"price_per_gb_month": money(0.05)}, "image": {"price_per_gb_month": money(0.01)},
        "server_backup": {"percentage": "20.00"},
    })
}

static SERVER_TYPES: LazyLock<Vec<Value>> = LazyLock::new(|| {
    let types = [
        ("cx23", 2, 4, 40, "x86", 4.0),
        ("cx33", 4, 8, 80, "x86", 7.0),
        ("cx43", 8, 16, 160, "x86", 12.0),
        ("cx53", 16, 32, 320, "x86", 22.0),
        ("cpx22", 2, 4, 80, "x86", 8.0),
        ("cpx32", 4, 8, 160, "x86", 14.0),
        ("cax11", 2, 4, 40, "arm", 4.5),
        ("cax21", 4, 8, 80, "arm", 8.0),
    ];
    let entry = |(id, (name, cores, memory, disk, architecture, monthly)): (
        i32,
        (&str, i32, i32, i32, &str, f64),
    )| {
        let offer = |at: &Value| json!({"id": at["id"], "name": at["name"], "available": true, "recommended": false, "deprecation": null});
        json!({
            "id": id, "name": name, "description": name.to_uppercase(), "cores": cores, "memory": memory, "disk": disk,
            "architecture": architecture, "cpu_type": "shared", "storage_type": "local", "category": "regular_purpose",
            "deprecation": null, "prices": prices(monthly),
            "locations": LOCATIONS.iter().map(offer).collect::<Vec<_>>(),
        })
    };
    (101..).zip(types).map(entry).collect()
});

static IMAGES: LazyLock<Vec<Value>> = LazyLock::new(|| {
    let systems =
        [("ubuntu", "24.04"), ("ubuntu", "26.04"), ("ubuntu", "22.04"), ("debian", "12"), ("debian", "13")];
    let builds = systems.into_iter().flat_map(|system| [(system, "x86"), (system, "arm")]);
    let entry = |(id, ((flavor, version), architecture))| {
        json!({
            "id": id, "name": format!("{flavor}-{version}"), "description": format!("{flavor} {version}"), "type": "system",
            "status": "available", "architecture": architecture, "os_flavor": flavor, "os_version": version,
            "image_size": null, "disk_size": 5, "created": "2026-01-01T00:00:00Z", "created_from": null, "bound_to": null,
            "rapid_deploy": true, "protection": {"delete": false}, "deprecation": null, "deleted": null, "labels": {},
        })
    };
    (201..).zip(builds).map(entry).collect()
});

pub(super) fn entries(catalogue: &str) -> &'static [Value] {
    match catalogue {
        "locations" => &LOCATIONS,
        "images" => &IMAGES,
        "load_balancer_types" => &BALANCER_TYPES,
        _ => &SERVER_TYPES,
    }
}

/// Whether `reference`, a name or an ID as a number or as text, means `entry`.
pub(super) fn refers_to(reference: &Value, entry: &Value) -> bool {
    let id = reference.as_i64().or_else(|| reference.as_str()?.parse().ok());
    entry["name"] == *reference || id.is_some_and(|id| entry["id"] == id)
}

pub(super) fn find(
    catalogue: &str,
    reference: &Value,
    architecture: Option<&Value>,
) -> Option<&'static Value> {
    entries(catalogue).iter().find(|entry| {
        refers_to(reference, entry) && architecture.is_none_or(|wanted| entry["architecture"] == *wanted)
    })
}
