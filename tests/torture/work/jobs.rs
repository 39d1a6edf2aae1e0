//! The work that a scenario's users submit.

use fastrand::Rng;
use serde_json::{Value, json};

/// Jobs that have these IDs never migrate a disk, so that only work with nothing to lose has a hidden rival.
const PLAIN: [&str; 3] = ["web", "api", "cache"];
pub const IDS: [&str; 9] = ["web", "api", "cache", "db", "queue", "index", "report", "sweep", "agent"];

/// A random version of the job `id`.
pub fn random(id: &str, rng: &mut Rng) -> Value {
    let memory = [300, 300, 900, 1700, 3000, 5000][rng.usize(..6)];
    let mut job = json!({"do": "job", "id": id, "count": rng.u8(1..=3), "memory": memory, "linger": ([1, 1, 8][rng.usize(..3)])});
    let more = match (id, rng.u8(..12)) {
        ("db", 0..=7) => json!({"volume": "data", "count": 1}),
        ("db", _) => json!({"sticky": true}),
        ("queue", 0..=7) => json!({"sticky": true, "migrate": rng.u8(5..40)}),
        ("queue", _) => json!({"keep": true}),
        ("index", 0..=3) => json!({"host_network": "lan"}),
        ("index", 4..=7) => json!({"host_network": "nowhere", "count": rng.u8(1..=6)}),
        ("index", _) => json!({"memory": 7900, "count": 4}),
        ("report", _) => json!({"type": "batch", "runs": ([30, 200, 100_000][rng.usize(..3)])}),
        ("sweep", _) => json!({"type": "sysbatch", "runs": rng.u8(20..200), "memory": 100, "count": 1}),
        ("agent", _) => json!({"type": "system", "memory": ([100, 1200][rng.usize(..2)]), "count": 1}),
        (_, 0..=2) => json!({"port": 8080}),
        (_, 3) => json!({"disk": 6000}),
        (_, 4) => json!({"distinct_hosts": true}),
        (_, 5) => json!({"distinct_property": "tier"}),
        (_, 6) => json!({"constraints": [["tier", "=", rng.choice(["large", "huge"])]]}),
        (_, 7 | 8) => {
            json!({"rival": rng.choice(PLAIN.iter().filter(|other| **other != id).collect::<Vec<_>>()), "memory": 300})
        }
        _ => json!({}),
    };
    job.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    job
}

/// Whether an empty machine of the last source, which has no limit of its own, would take one more of `job`.
pub fn can_run(job: &Value) -> bool {
    job["memory"].as_u64() <= Some(5000)
        && job["host_network"] != "nowhere"
        && job["constraints"][0][2] != "huge"
        && job["distinct_property"].is_null()
}
