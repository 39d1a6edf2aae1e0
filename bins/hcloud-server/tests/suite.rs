//! The real program, driven over its socket as the autoscaler drives it, against simulators.
#![allow(clippy::unwrap_used, unreachable_pub)]

mod host;

use serde_json::{Value, json};

use crate::host::{Host, TOKEN};

#[track_caller]
fn assert_has(text: &str, wanted: &str) {
    assert!(text.contains(wanted), "`{wanted}` is not in:\n{text}");
}

#[tokio::test]
async fn it_scales_out_and_in_and_a_dry_run_sends_nothing() {
    let mut host = Host::start().await;
    host.hetzner("POST /networks", json!({"name": "net", "ip_range": "10.0.0.0/16", "subnets": [{"type": "cloud", "ip_range": "10.0.1.0/24", "network_zone": "eu-central"}]})).await;
    let more = [
        ("hcloud_networks", " net, "),
        ("hcloud_user_data", "I2Nsb3Vk\nLWNvbmZpZwo="),
        ("hcloud_b64_user_data_encoded", "T"),
        ("hcloud_location", ""),
        ("hcloud_datacenter", "fsn1-dc14"),
        ("node_purge", "true"),
    ];
    host.target.extend(more.map(|(key, value)| (key.to_owned(), value.to_owned())));
    assert_eq!(host.status().await, Ok(Some(0)));
    host.cloud.control(json!({"do": "record"})).unwrap();
    host.scale(-1).await.unwrap();
    assert_eq!(host.cloud.exchanges().len(), 0);
    host.cloud
        .control(json!({"do": "fault", "request": "POST /servers", "effect": "lose_reply", "times": 1}))
        .unwrap();
    host.scale(3).await.unwrap();
    assert_eq!((host.status().await, host.servers().len()), (Ok(Some(3)), 3));
    let create = host.cloud.exchanges().into_iter().find(|one| one["method"] == "POST").unwrap();
    let body: Value = serde_json::from_str(create["body"].as_str().unwrap()).unwrap();
    assert_eq!(
        [&body["user_data"], &body["labels"]["group-id"], &body["public_net"]["enable_ipv6"]],
        [&json!("#cloud-config\n"), &json!("workers"), &json!(false)]
    );
    assert_eq!(
        (body["name"].as_str().unwrap().len(), body["networks"].as_array().unwrap().len()),
        ("workers-".len() + 10, 1)
    );

    // The one that never joined goes first, and then the one with no work.
    let names = host.servers();
    names[..2].iter().for_each(|name| host.join(name));
    host.nomad.control(json!({"do": "job", "id": "web"})).unwrap();
    for size in [2, 1, 0] {
        host.scale(size).await.unwrap();
        assert_eq!(host.servers(), names[..size as usize]);
    }
    assert_eq!(host.nomad.state()["nodes"], json!([]));
    host.shut_down().await;
}

#[tokio::test]
async fn a_live_pool_is_taken_over_whatever_its_other_labels_and_its_power() {
    let mut host = Host::start().await;
    for (name, group, running) in
        [("a", "workers", true), ("b", "workers", false), ("c", "workers", true), ("db", "db", true)]
    {
        let labels = json!({"group-id": group, "env": "old"});
        host.hetzner("POST /servers", json!({"name": name, "server_type": "cx23", "image": "ubuntu-24.04", "labels": labels, "start_after_create": running})).await;
    }
    ["a", "c"].iter().for_each(|name| host.join(name));
    host.target.insert("hcloud_labels".to_owned(), " env = new ,".to_owned());
    host.target.insert("node_selector_strategy".to_owned(), "oldest_create_index".to_owned());
    host.cloud.control(json!({"do": "reset_requests"})).unwrap();
    for _ in 0..5 {
        assert_eq!(host.status().await, Ok(Some(3)));
    }
    assert_eq!(host.cloud.requests().iter().filter(|request| !request.starts_with("GET")).count(), 0);
    assert!(host.cloud.requests().len() <= 2, "{:?}", host.cloud.requests());
    host.scale(1).await.unwrap();
    assert_eq!(host.servers(), ["c", "db"]);
    assert_eq!(host.nomad.state()["nodes"].as_array().unwrap().len(), 2, "it purges only when asked");
}

#[tokio::test]
async fn errors_reach_the_host_with_their_cause() {
    let mut host = Host::start().await;
    host.cloud.control(json!({"do": "sold_out", "server_types": ["cx23"]})).unwrap();
    assert_has(&host.scale(1).await.unwrap_err(), "resource_unavailable");
    host.cloud.control(json!({"do": "sold_out", "server_types": []})).unwrap();
    host.scale(1).await.unwrap();
    host.join(&host.servers()[0]);
    host.target.insert("node_purge".to_owned(), "true".to_owned());
    host.cloud.control(json!({"do": "fault", "request": "DELETE *", "effect": "error", "status": 403, "code": "forbidden", "message": "not today"})).unwrap();
    assert_has(&host.scale(0).await.unwrap_err(), "not today");
    assert_eq!(
        (host.status().await, &host.nomad.state()["nodes"][0]["eligible"]),
        (Ok(Some(1)), &json!(true))
    );
    assert_has(&host.scale(-2).await.unwrap_err(), "not -2");

    host.configure(&[("hcloud_node_attr_id", "meta.missing")]).await.unwrap();
    assert_has(&host.scale(0).await.unwrap_err(), "`hcloud_node_attr_id`");
    host.cloud.control(json!({"do": "token", "token": "a-rotated-token"})).unwrap();
    host.configure(&[]).await.unwrap();
    let refusal = host.status().await.unwrap_err();
    assert!(refusal.contains("hetzner cannot be read") && !refusal.contains(TOKEN), "{refusal}");
    host.configure(&[("hcloud_token", "a-rotated-token")]).await.unwrap();
    assert_eq!(host.status().await, Ok(Some(1)));
}

#[tokio::test]
async fn a_missing_or_bad_key_is_named_with_where_it_belongs() {
    let mut host = Host::start().await;
    for (key, value) in [
        ("hcloud_token", " "),
        ("hcloud_random_suffix_len", "33"),
        ("hcloud_retry_interval", "soon"),
        ("nomad_skip-verify", "yes"),
        ("nomad_address", "ftp://x"),
        ("nomad_ca-cert", "/no/such/file"),
    ] {
        assert_has(&host.configure(&[(key, value)]).await.unwrap_err(), &format!("the plugin key `{key}`"));
    }
    let good = host.target.clone();
    for (key, value) in [
        ("hcloud_group_id", ""),
        ("hcloud_group_id", "a b"),
        ("hcloud_location", ""),
        ("hcloud_ssh_keys", ","),
        ("hcloud_user_data", ""),
        ("hcloud_user_data_file", "/no/such/file"),
        ("hcloud_labels", "a"),
        ("hcloud_labels", "a=b c"),
        ("hcloud_networks", "nowhere"),
        ("node_class", ""),
        ("node_selector_strategy", "upper"),
        ("node_drain_deadline", "soon"),
        ("hcloud_public_net_enable_ipv6", "maybe"),
    ] {
        host.target = good.clone();
        host.target.insert(key.to_owned(), value.to_owned());
        assert_has(&host.scale(1).await.unwrap_err(), &format!("the target key `{key}`"));
    }
    assert_eq!(host.servers(), [""; 0]);
}

#[tokio::test]
async fn a_drain_that_a_kill_cut_off_is_finished_by_the_next_process() {
    let mut host = Host::start().await;
    host.target.insert("node_selector_strategy".to_owned(), "oldest_create_index".to_owned());
    host.scale(2).await.unwrap();
    let names = host.servers();
    names.iter().for_each(|name| host.join(name));
    host.nomad.control(json!({"do": "job", "id": "crunch", "type": "batch"})).unwrap();
    tokio::select! {
        outcome = host.scale(1) => panic!("{outcome:?}"),
        () = host.until(|host| host.nomad.state()["nodes"][0]["draining"] == true) => {}
    }
    host.restart().await;
    assert_eq!(host.status().await, Ok(None));
    host.target.insert("node_filter_ignore_drain".to_owned(), "true".to_owned());
    assert_eq!(host.status().await, Ok(Some(1)));
    host.scale(2).await.unwrap();
    assert_eq!((host.servers(), &host.nomad.state()["nodes"][0]["eligible"]), (names.clone(), &json!(true)));

    tokio::select! {
        outcome = host.scale(1) => panic!("{outcome:?}"),
        () = host.until(|host| host.nomad.state()["nodes"][0]["draining"] == true) => {}
    }
    host.restart().await;
    host.nomad.control(json!({"do": "job", "id": "crunch", "count": 0})).unwrap();
    assert_eq!(host.status().await, Ok(Some(1)));
    host.until(|host| host.servers() == names[1..]).await;
}
