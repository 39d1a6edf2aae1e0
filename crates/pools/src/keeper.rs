//! What a plan is told about a pool's members.

use drover_core::{Address, Keeper, Membership, Resource, Spec, value::each};
use drover_plan::Catalog;
use serde::Deserialize;
use serde_json::Value;

use crate::{
    census::{is_taken_over, member_name},
    tags::{Tagging, Tags},
};

#[derive(Clone)]
pub(crate) struct PoolKeeper(pub(crate) Catalog);

impl PoolKeeper {
    /// Each source of `spec`, with how its members are known.
    fn sources<'a>(&self, spec: &'a Spec, pool: Option<&Resource>) -> Vec<(&'a Value, Option<Tagging>)> {
        let mut tags =
            pool.and_then(|pool| Tags::deserialize(&pool.private["tags"]).ok()).unwrap_or_default();
        let mut sources = Vec::new();
        for source in spec.get("sources").into_iter().flat_map(each) {
            let tagging =
                match (source["provider"].as_str(), source["kind"].as_str(), source["spec"].as_object()) {
                    (Some(provider), Some(kind), Some(spec)) => {
                        Some(tags.tagging(&self.0, provider, kind, spec))
                    }
                    _ => None,
                };
            if let Some(tagging) = &tagging {
                tags.note(tagging);
            }
            sources.push((source, tagging));
        }
        sources
    }
}

impl Keeper for PoolKeeper {
    fn membership(
        &self,
        spec: &Spec,
        pool: Option<&Resource>,
        member: &Address,
        machine: &Resource,
    ) -> Membership {
        // A mark of version 1 does not tell a copy. A pool that has counted its members would have a record of this
        // one, and any pool would have given it another name.
        if machine.mark.as_ref().is_some_and(|mark| mark.version() == 1) {
            let has_counted = pool.is_some_and(|pool| pool.private["surveyed"] == true);
            let is_misnamed = match spec.get("name") {
                _ if is_taken_over(member) => false,
                Some(prefix) if !prefix.is_string() => false,
                prefix => machine.name != member_name(prefix.and_then(Value::as_str), member),
            };
            if has_counted || is_misnamed {
                return Membership::Stray;
            }
        }
        let mut taggings = self.sources(spec, pool).into_iter().filter_map(|(_, tagging)| tagging);
        if taggings.any(|tagging| tagging.covers(member)) {
            Membership::AsDeclared
        } else {
            Membership::Different
        }
    }

    fn sacrifices(&self, spec: &Spec, pool: Option<&Resource>, members: &[Address]) -> Option<String> {
        let flag = |field: &str| spec.get(field) == Some(&true.into());
        let over = |count: u64, max: Option<&Value>| {
            max.and_then(Value::as_u64).map_or(0, |max| count.saturating_sub(max))
        };
        let (all, mut current, mut above_sources) = (members.len() as u64, 0, 0);
        for (source, tagging) in self.sources(spec, pool) {
            let is_its = |member: &&Address| tagging.as_ref().is_some_and(|tagging| tagging.covers(member));
            let count = members.iter().filter(is_its).count() as u64;
            current += count;
            above_sources += over(count, source.get("max"));
        }
        let outdated =
            if spec.get("disruption_budget") == Some(&0.into()) { 0 } else { all.saturating_sub(current) };
        match (outdated, over(all, spec.get("max")).max(above_sources)) {
            _ if flag("paused") || flag("dry_run") => None,
            (1.., _) => Some(format!(
                "it replaces {outdated} of its {all} machines, new ones first, since the template has changed"
            )),
            (_, surplus @ 1..) => {
                Some(format!("it deletes {surplus} of its {all} machines, which are above a `max`"))
            }
            _ => None,
        }
    }
}
