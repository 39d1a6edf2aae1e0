//! What a plan is told about a pool's members.

use drover_core::{
    Address, Keeper, MemberReview, PoolCase, Resource, Spec, scheduler::SchedulerBlocks, value::each,
};
use drover_plan::Catalog;
use serde::Deserialize;
use serde_json::Value;

use crate::{
    census::{is_taken_over, member_name},
    tags::{Tagging, Tags, Template},
};

#[derive(Clone)]
pub(crate) struct PoolKeeper(pub(crate) Catalog);

impl PoolKeeper {
    /// Each source that is known, with how its members are.
    fn sources<'a>(&self, case: PoolCase<'a>) -> Vec<(&'a Value, Tagging)> {
        let mut tags =
            case.pool.and_then(|pool| Tags::deserialize(&pool.private["tags"]).ok()).unwrap_or_default();
        let mut sources = Vec::new();
        for source in case.spec.get("sources").into_iter().flat_map(each) {
            let (Some(provider), Some(kind), Some(spec)) =
                (source["provider"].as_str(), source["kind"].as_str(), source["spec"].as_object())
            else {
                continue;
            };
            let template = Template { catalog: &self.0, provider, kind, spec };
            let mut tagging = tags.tagging(template, false);
            for (member, machine) in case.found {
                tagging.learn(template, member, machine, case.trusts_secrets);
            }
            tags.note(&tagging);
            sources.push((source, tagging));
        }
        sources
    }
}

impl Keeper for PoolKeeper {
    /// A mark of version 1 does not tell a copy. But a pool that has counted its members would have a record of the
    /// original, and any pool would have given that its name.
    fn is_stray(&self, spec: &Spec, pool: Option<&Resource>, member: &Address, machine: &Resource) -> bool {
        if machine.mark.as_ref().is_none_or(|mark| mark.version() > 1) {
            return false;
        }
        let is_misnamed = match spec.get("name") {
            _ if is_taken_over(member) => false,
            Some(prefix) if !prefix.is_string() => false,
            prefix => machine.name != member_name(prefix.and_then(Value::as_str), member),
        };
        is_misnamed || pool.is_some_and(|pool| pool.private["surveyed"] == true)
    }

    fn review(&self, case: PoolCase<'_>) -> MemberReview {
        let (spec, sources) = (case.spec, self.sources(case));
        let found = || case.found.iter().map(|(member, _)| member);
        let mut members: Vec<&Address> = case.recorded.iter().chain(found()).collect();
        members.sort();
        members.dedup();
        let is_current = |member: &Address| sources.iter().any(|(_, tagging)| tagging.covers(member));
        let over = |count: usize, max: Option<&Value>| {
            max.and_then(Value::as_u64).map_or(0, |max| (count as u64).saturating_sub(max))
        };
        let mut above_sources = 0;
        for (source, tagging) in &sources {
            above_sources +=
                over(members.iter().filter(|member| tagging.covers(member)).count(), source.get("max"));
        }
        let (all, outdated) = (members.len(), members.iter().filter(|member| !is_current(member)).count());
        let surplus = over(all, spec.get("max")).max(above_sources);

        let flag = |field: &str| spec.get(field) == Some(&true.into());
        let sacrifices = if flag("paused") || flag("dry_run") {
            None
        } else if outdated > 0 && spec.get("disruption_budget") != Some(&0.into()) {
            let deadline = SchedulerBlocks::deserialize(spec)
                .ok()
                .and_then(|blocks| blocks.scheduling()?.drain_deadline);
            let loss = deadline.map(|deadline| {
                let deadline = humantime::format_duration(deadline);
                format!("; batch work and local data that are still on one after its deadline of {deadline} are lost")
            });
            Some(format!(
                "it replaces {outdated} of its {all} machines, new ones first, since the template has changed{}",
                loss.unwrap_or_default()
            ))
        } else {
            (surplus > 0)
                .then(|| format!("it deletes {surplus} of its {all} machines, which are above a `max`"))
        };
        MemberReview { found_as_declared: found().all(is_current), sacrifices }
    }
}
