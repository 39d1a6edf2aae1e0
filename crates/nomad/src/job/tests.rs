use drover_core::scheduler::Node;
use serde_json::{Value, json};

use super::*;

fn merged(mut base: Value, more: Value) -> Value {
    base.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    base
}

/// The one group of a service, to which `job`, `group` and `task` add.
fn group(job: Value, group: Value, task: Value) -> Group {
    let task = merged(json!({"Driver": "exec", "Resources": {"CPU": 100, "MemoryMB": 300}}), task);
    let group = merged(json!({"Name": "g", "Count": 1, "Tasks": [task]}), group);
    let base = json!({
        "ID": "j", "Namespace": "n", "Type": "service", "Version": 0, "JobModifyIndex": 1, "Stop": false,
        "Constraints": null, "TaskGroups": [group],
    });
    Job::new(&serde_json::from_value(merged(base, job)).unwrap()).groups.remove("g").unwrap()
}

fn node(more: Value) -> Node {
    let base = json!({
        "ID": "1", "Name": "one", "Status": "ready", "SchedulingEligibility": "eligible", "CreateIndex": 1,
        "ModifyIndex": 1, "NodePool": "default", "Drivers": {"exec": {"Detected": true, "Healthy": true}},
    });
    crate::node::describe(&serde_json::from_value(merged(base, more)).unwrap())
}

/// The first constraint that `node` fails.
fn unmet(needs: &Needs, node: &Node) -> Option<String> {
    needs.constraints.iter().find(|one| one.check(node) == Some(false)).map(ToString::to_string)
}

#[test]
fn a_group_takes_what_its_largest_phase_does() {
    let task = |memory: u64, lifecycle: Value| json!({"Resources": {"CPU": 100, "MemoryMB": memory}, "Lifecycle": lifecycle});
    let tasks = [
        task(900, json!({"Hook": "prestart"})),
        task(50, json!({"Hook": "prestart", "Sidecar": true})),
        task(300, Value::Null),
        task(200, Value::Null),
        task(100, json!({"Hook": "poststop"})),
    ];
    assert_eq!(group(json!({}), json!({"Tasks": tasks}), json!({})).needs.request.room, Room::new(300, 950));
}

#[test]
fn work_is_pinned_by_what_it_would_lose() {
    let volume =
        |more: Value| json!({"Volumes": {"v": merged(json!({"Type": "host", "Source": "pg"}), more)}});
    let (none, keep) = (json!({}), json!({"Meta": {"drover.keep": "true"}}));
    let mount = |read_only: bool| json!({"VolumeMounts": [{"Volume": "v", "ReadOnly": read_only}]});
    for (job, own, task, expected) in [
        (&none, none.clone(), none.clone(), None),
        (&json!({"Type": "batch"}), none.clone(), none.clone(), Some(PinKind::Batch)),
        (&json!({"Type": "sysbatch"}), none.clone(), none.clone(), Some(PinKind::Batch)),
        (&none, volume(json!({})), none.clone(), Some(PinKind::Volume)),
        (&none, volume(json!({"PerAlloc": true})), mount(false), Some(PinKind::Volume)),
        (&none, volume(json!({})), mount(true), None),
        (&none, volume(json!({"ReadOnly": true})), none.clone(), None),
        (&none, volume(json!({"Type": "csi"})), none.clone(), None),
        (&none, json!({"EphemeralDisk": {"Sticky": true}}), none.clone(), Some(PinKind::Disk)),
        (&none, json!({"EphemeralDisk": {"Sticky": true, "Migrate": true}}), none.clone(), None),
        (
            &json!({"Type": "system"}),
            json!({"EphemeralDisk": {"Migrate": true}}),
            none.clone(),
            Some(PinKind::Disk),
        ),
        (&keep, none.clone(), none.clone(), Some(PinKind::Keep)),
        (&none, keep.clone(), none.clone(), Some(PinKind::Keep)),
        (&none, json!({"Meta": {"drover.keep": "false"}}), none.clone(), None),
    ] {
        let case = format!("{job} {own} {task}");
        assert_eq!(group(job.clone(), own, task).pins.first().map(|pin| pin.kind), expected, "{case}");
    }
}

#[test]
fn the_volume_of_a_kept_run_belongs_to_its_parent() {
    let run =
        json!({"ID": "j/periodic-1", "ParentID": "j", "Type": "batch", "Meta": {"drover.keep": "true"}});
    let pins = group(run, json!({"Volumes": {"v": {"Type": "host", "Source": "pg"}}}), json!({})).pins;
    assert_eq!(pins.iter().find(|pin| pin.kind == PinKind::Volume).unwrap().work.as_deref(), Some("n/j"));
}

#[test]
fn negative_amounts_count_as_none() {
    let networks = json!({"Networks": [{"ReservedPorts": [{"Value": -1}]}]});
    let needs = group(json!({}), networks, json!({"Resources": {"CPU": -5, "Cores": -1}})).needs;
    assert_eq!((needs.request.room.cpu, needs.request.cores, needs.claims.len()), (0, 0, 0));
}

#[test]
fn a_core_costs_its_whole_speed_on_a_node_that_reserves_some_cpu() {
    let capacity = node(json!({
        "NodeResources": {"Cpu": {"CpuShares": 4800, "ReservableCpuCores": [0, 1]}},
        "ReservedResources": {"Cpu": {"CpuShares": 500, "ReservedCpuCores": null}},
    }))
    .capacity;
    assert_eq!((capacity.room.cpu, capacity.cores, capacity.core_speed), (4300, 2, 2400));
}

#[test]
fn an_allocation_of_an_earlier_version_is_pinned_until_the_deployment_is_over() {
    let job = |version: u64| {
        let group = json!({"Name": "g", "Count": 1, "Tasks": []});
        let job = json!({"ID": "j", "Namespace": "n", "Type": "service", "Version": version, "JobModifyIndex": 1, "Stop": false, "TaskGroups": [group]});
        Job::new(&serde_json::from_value(job).unwrap())
    };
    let allocation: wire::Allocation = serde_json::from_value(json!({
        "ID": "a", "Name": "j.g[0]", "Namespace": "n", "NodeID": "1", "JobID": "j", "TaskGroup": "g",
        "DesiredStatus": "run", "ClientStatus": "running", "DeploymentStatus": {"Healthy": true},
    }))
    .unwrap();
    for (current, expected) in [(1, None), (2, Some(PinKind::Deployment))] {
        let mut node = node(json!({}));
        allocation.add_to(&mut node, &job(1), Some(&job(current)), &[]);
        assert_eq!((node.pins.first().map(|pin| pin.kind), node.workloads[0].is_healthy), (expected, true));
    }
}

#[test]
fn static_ports_are_claimed_wherever_they_are_asked_for() {
    let ports =
        json!([{"Value": 80}, {"Value": 81, "IgnoreCollision": true}, {"Value": 82, "HostNetwork": "lan"}]);
    let needs = group(
        json!({}),
        json!({"Networks": [{"ReservedPorts": ports, "DynamicPorts": [{"Value": 0}]}]}),
        json!({"Resources": {"Networks": [{"ReservedPorts": [{"Value": 8080}]}]}}),
    )
    .needs;
    let claims: Vec<&str> = needs.claims.iter().map(|claim| claim.what.as_str()).collect();
    assert_eq!(claims, ["port 80", "port 82 on lan", "port 8080"]);
    let lan = json!({"NodeNetworks": [{"Addresses": [{"Alias": "lan"}]}]});
    let addresses = node(json!({"NodeResources": lan})).capacity.others;
    assert_eq!(addresses[needs.claims[1].counted_by.as_ref().unwrap()], 1);
    let reserved = json!({"Networks": {"ReservedHostPorts": "22, 8000-8100"}});
    assert_eq!(unmet(&needs, &node(json!({}))).unwrap(), "the host network lan");
    assert_eq!(unmet(&needs, &node(json!({"NodeResources": lan}))), None);
    assert_eq!(
        unmet(&needs, &node(json!({"NodeResources": lan, "ReservedResources": reserved}))).unwrap(),
        "port 8080, which the node reserves"
    );
}

#[test]
fn a_csi_volume_needs_its_plugin_in_its_topology_and_counts_against_the_limit() {
    let volumes = json!({"Volumes": {"v": {"Type": "csi", "Source": "data", "PerAlloc": true}}});
    let group = group(json!({}), volumes, json!({}));
    let registered: Vec<wire::CsiVolume> = serde_json::from_value(json!([
        {"ID": "data[0]", "Namespace": "n", "PluginID": "p", "Topologies": [null, {"Segments": {"at": "nbg1"}}]},
    ]))
    .unwrap();
    let at = |place: &str| {
        let info = json!({"MaxVolumes": 16, "AccessibleTopology": {"Segments": {"at": place, "rack": "1"}}});
        node(json!({"CSINodePlugins": {"p": {"Healthy": true, "NodeInfo": info}}}))
    };
    let first = group.needs_of(0, &registered);
    assert_eq!(unmet(&first, &at("nbg1")), None);
    assert!(unmet(&first, &at("fsn1")).unwrap().ends_with("in at=nbg1"));
    assert!(unmet(&first, &node(json!({}))).is_some());
    assert!(unmet(&group.needs_of(1, &registered), &at("nbg1")).unwrap().contains("not registered"));
    let limit = counted::csi_volumes("p");
    assert_eq!((first.request.others[&limit], at("nbg1").capacity.others[&limit]), (1, 16));
}

#[test]
fn only_healthy_devices_count_under_each_of_their_names() {
    let asked = json!({"Resources": {"Devices": [{"Name": "nvidia/gpu", "Count": 2}]}});
    let needs = group(json!({}), json!({}), asked).needs;
    let instances = json!([{"Healthy": true}, {"Healthy": false}]);
    let devices = json!([{"Vendor": "nvidia", "Type": "gpu", "Name": "T4", "Instances": instances}]);
    let with = node(json!({"NodeResources": {"Devices": devices}}));
    assert_eq!(unmet(&needs, &node(json!({}))).unwrap(), "the device nvidia/gpu");
    assert_eq!(unmet(&needs, &with), None);
    for name in ["gpu", "nvidia/gpu"].map(counted::device) {
        assert_eq!((needs.request.others[&name], with.capacity.others[&name]), (2, 1));
    }
}

#[test]
fn a_shape_outlasts_runs_and_counts_and_changes_with_what_is_asked() {
    let shape = |job: Value, own: Value| group(job, own, json!({})).needs.shape.clone();
    let distinct = json!([{"Operand": "distinct_hosts"}]);
    let run = |id: &str| shape(json!({"ID": id, "ParentID": "j", "Constraints": distinct}), json!({}));
    assert_eq!(run("j/periodic-1"), run("j/periodic-2"));
    assert_eq!(shape(json!({"Version": 7}), json!({"Count": 9})), shape(json!({}), json!({})));
    assert_ne!(shape(json!({"Constraints": distinct}), json!({})), shape(json!({}), json!({})));
    assert_ne!(shape(json!({}), json!({"EphemeralDisk": {"SizeMB": 5}})), shape(json!({}), json!({})));
}
