//! Analyzers over built-in kinds.

use std::sync::Arc;

use drover_plugins::{Analyzer, Failure, Host, PolicyPack, Request, Version, async_trait, wire::*};
use serde_json::json;

use crate::support::{Machines, World, assert_has, key, server, simulate_live, stack};

/// It goes by the label `verdict`, allows no cx53 and no more than three resources, and labels what has `fix`.
struct Pack;

fn said(policy: &str, enforcement_level: i32) -> AnalyzeDiagnostic {
    AnalyzeDiagnostic {
        policy_name: policy.to_owned(),
        message: "not so".to_owned(),
        enforcement_level,
        ..Default::default()
    }
}

#[async_trait]
impl Analyzer for Pack {
    async fn analyze(&self, request: AnalyzeRequest) -> Result<AnalyzeResponse, Failure> {
        let spec = json!(request.properties);
        let diagnostics = match spec["labels"]["verdict"].as_str().unwrap_or_default() {
            _ if spec["server_type"] == "cx53" => vec![said("size", 1)],
            "advise" => vec![said("taste", 0)],
            "unmended" => vec![said("mend", 3)],
            "throw" => return Err(Failure::failed("division by zero")),
            late if late.starts_with("late-") => vec![said("late", 1)],
            _ => Vec::new(),
        };
        Ok(AnalyzeResponse { diagnostics })
    }

    async fn remediate(
        &self,
        AnalyzeRequest { mut properties, .. }: AnalyzeRequest,
    ) -> Result<RemediateResponse, Failure> {
        let Some(labels) = properties.get_mut("labels").filter(|labels| labels["verdict"] == "fix") else {
            return Ok(Default::default());
        };
        labels["owner"] = json!("ops");
        Ok(RemediateResponse {
            remediations: vec![Remediation {
                policy_name: "owner".to_owned(),
                properties,
                ..Default::default()
            }],
        })
    }

    async fn analyze_stack(&self, request: AnalyzeStackRequest) -> Result<AnalyzeResponse, Failure> {
        Ok(AnalyzeResponse {
            diagnostics: Vec::from_iter((request.resources.len() > 3).then(|| said("few", 1))),
        })
    }
}

fn under(pack: &'static str, test: impl AsyncFn(&mut World)) {
    for over_grpc in [false, true] {
        simulate_live(async |world| {
            let host = Host::builder()
                .analyzer("rules", Version::new(1, 0, 0), |_| Ok(Arc::new(Pack)))
                .over_grpc(over_grpc)
                .build();
            world.extend(move |builder| {
                builder.policy("base", Arc::new(PolicyPack::new(&host, Request::named(pack))))
            });
            test(world).await;
        });
    }
}

fn judged(verdict: &str) -> String {
    stack(&[key("key", &format!("labels: {{ verdict: {verdict} }}"), "")])
}

fn pool(spec: &str) -> String {
    let source =
        format!("{{ kind: hetzner.server, spec: {{ image: ubuntu-24.04, location: fsn1, {spec} }} }}");
    format!("  workers: {{ kind: drover.pool, spec: {{ min: 1, max: 1, sources: [{source}] }} }}\n")
}

#[test]
fn what_is_mandatory_blocks_and_a_pack_that_fails_denies() {
    under("rules", async |world| {
        for (yaml, wanted) in [
            (stack(&[server("web", "server_type: cx53", "")]), "policy base/size: not so"),
            (stack(&[pool("server_type: cx53")]), "policy base/size, on `sources"),
            (stack(&[server("web", "", "count: 4")]), "policy base/few"),
            (judged("unmended"), "policy base/mend"),
            (judged("throw"), "division by zero"),
        ] {
            assert_has(world.refusal(&yaml).await, wanted);
        }
        assert!(world.writes().is_empty());
    });
}

#[test]
fn a_mistyped_pack_denies_and_names_what_there_is() {
    under("rulse", async |world| assert_has(world.refusal(&judged("fine")).await, "`rules`"));
}

#[test]
fn advice_shows_in_the_plan_and_stops_nothing() {
    under("rules", async |world| {
        assert_has(json!(world.plan(&judged("advise")).await.notices), "policy base/taste: not so");
        world.apply(&judged("advise")).await;
    });
}

#[test]
fn a_remediation_is_planned_applied_and_leaves_no_diff() {
    under("rules", async |world| {
        let yaml = stack(&[
            key("key", "labels: { verdict: fix }", ""),
            pool("server_type: cx23, labels: { verdict: fix }"),
        ]);
        assert_has(json!(world.plan(&yaml).await.changes), "ops");
        world.apply(&yaml).await;
        for made in [&world.cloud.all("ssh_keys")[0], &world.cloud.machines()[0]] {
            assert_eq!(made["labels"]["owner"], "ops");
        }
        assert!(!world.item("key").await.drifted);
    });
}

#[test]
fn a_value_that_a_plan_cannot_know_is_judged_before_its_write() {
    under("rules", async |world| {
        let yaml =
            stack(&[key("key", "", ""), server("web", r#"labels: { verdict: "late-${key.id}" }"#, "")]);
        assert_has(json!(world.try_apply(&yaml).await), "policy base/late");
        assert_eq!(world.writes(), ["POST /ssh_keys"]);
        world.destroy(&yaml).await;
    });
}
