//! What jobs and allocations take, and where they may run.

use std::{collections::BTreeMap, sync::Arc};

use drover_core::scheduler::{Needs, Room, Test, Workload};
use serde_json::Value;

use crate::{
    api::{each, entries, number, text},
    node::room,
};

/// What is kept of one version of a job.
#[derive(Default)]
pub(crate) struct Job {
    pub(crate) version: u64,
    /// For each group, what one allocation takes and needs.
    pub(crate) groups: BTreeMap<String, (Room, Arc<Needs>)>,
}

/// The most that tasks take at once, each with its lifecycle block. They run in three phases, and
/// sidecars in the first two.
fn peak<'a>(tasks: impl Iterator<Item = (Room, &'a Value)>) -> Room {
    let [mut before, mut during, mut after] = [Room::default(); 3];
    for (size, lifecycle) in tasks {
        match (text(&lifecycle["Hook"]), lifecycle["Sidecar"] == true) {
            ("prestart", true) => (before, during) = (before + size, during + size),
            ("prestart", false) => before = before + size,
            ("poststop", _) => after = after + size,
            _ => during = during + size,
        }
    }
    Room::new(before.cpu.max(during.cpu).max(after.cpu), before.memory.max(during.memory).max(after.memory))
}

fn constraint(constraint: &Value) -> Option<(String, Test)> {
    let attribute = text(&constraint["LTarget"]).strip_prefix("${")?.strip_suffix('}')?.to_owned();
    let value = text(&constraint["RTarget"]).to_owned();
    let test = match text(&constraint["Operand"]) {
        "distinct_hosts" | "distinct_property" => return None,
        _ if value.contains(['*', '$']) => Test::Opaque,
        "=" | "==" | "is" | "" => Test::OneOf(vec![value]),
        "!=" | "not" => Test::IsNot(value),
        "is_set" => Test::OneOf(vec!["*".to_owned()]),
        "is_not_set" => Test::Unset,
        _ => Test::Opaque,
    };
    Some((attribute, test))
}

fn needs(job: &Value, group: &Value) -> Needs {
    let job_name = format!("{}/{}", text(&job["Namespace"]), text(&job["ID"]));
    let (name, tasks) = (format!("{job_name}/{}", text(&group["Name"])), || each(&group["Tasks"]));
    let all = || [job, group].into_iter().chain(tasks()).flat_map(|part| each(&part["Constraints"]));
    let one_of = |attribute: String, values: Vec<&str>| {
        (attribute, Test::OneOf(values.into_iter().map(str::to_owned).collect()))
    };
    let mut constraints: Vec<(String, Test)> = all().filter_map(constraint).collect();
    let (pool, datacenters) = (
        job["NodePool"].as_str().unwrap_or("default"),
        each(&job["Datacenters"]).map(text).collect::<Vec<_>>(),
    );
    constraints.extend((pool != "all").then(|| one_of("node.pool".to_owned(), vec![pool])));
    constraints.extend((!datacenters.is_empty()).then(|| one_of("node.datacenter".to_owned(), datacenters)));
    constraints
        .extend(tasks().map(|task| one_of(format!("attr.driver.{}", text(&task["Driver"])), vec!["*"])));
    let host_volumes = entries(&group["Volumes"]).filter(|(_, volume)| volume["Type"] == "host");
    constraints.extend(
        host_volumes.map(|(_, volume)| one_of(format!("volume.{}", text(&volume["Source"])), vec!["*"])),
    );
    let distinct = |part: &Value| {
        each(&part["Constraints"]).any(|one| one["Operand"] == "distinct_hosts" && one["RTarget"] != "false")
    };
    let fixed_ports =
        each(&group["Networks"]).any(|network| each(&network["ReservedPorts"]).next().is_some());
    let apart =
        if distinct(job) { Some(job_name) } else { (distinct(group) || fixed_ports).then(|| name.clone()) };
    Needs { name, apart, constraints }
}

impl Job {
    pub(crate) fn new(job: &Value) -> Self {
        let group = |group: &Value| {
            let size = peak(each(&group["Tasks"]).map(|task| {
                // A reserved core has the speed of its node, which is at least this.
                let (asked, cores) = (&task["Resources"], number(&task["Resources"]["Cores"]) * 1000);
                (Room::new(number(&asked["CPU"]).max(cores), number(&asked["MemoryMB"])), &task["Lifecycle"])
            }));
            (text(&group["Name"]).to_owned(), (size, Arc::new(needs(job, group))))
        };
        Self { version: number(&job["Version"]), groups: each(&job["TaskGroups"]).map(group).collect() }
    }
}

pub(crate) fn has_ended(allocation: &Value) -> bool {
    matches!(text(&allocation["ClientStatus"]), "complete" | "failed" | "lost")
}

/// It takes a row of the list as well as a whole allocation.
pub(crate) fn workload(allocation: &Value, job: Option<&Job>) -> Workload {
    let given = &allocation["AllocatedResources"];
    let group = job.and_then(|job| job.groups.get(text(&allocation["TaskGroup"])));
    Workload {
        id: text(&allocation["ID"]).to_owned(),
        system: allocation["JobType"] == "system" || allocation["Job"]["Type"] == "system",
        stopping: allocation["DesiredStatus"] != "run",
        size: peak(entries(&given["Tasks"]).map(|(name, task)| (room(task), &given["TaskLifecycles"][name]))),
        needs: group.map(|(_, needs)| needs.clone()).unwrap_or_default(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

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
        let job = Job::new(&json!({"TaskGroups": [{"Name": "g", "Tasks": tasks}]}));
        assert_eq!(job.groups["g"].0, Room::new(300, 950));
    }
}
