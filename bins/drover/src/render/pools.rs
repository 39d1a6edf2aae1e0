//! Pools, as a table and one at a time.

use drover_core::text::printable;
use drover_pools::{MemberStatus, PoolStatus, SourceStatus};

use super::tables;

/// What each waits for follows the table.
pub(crate) fn table(pools: &[PoolStatus]) -> String {
    let row = |pool: &PoolStatus| {
        let [size, machines, ready] = [pool.size, pool.machines, pool.ready].map(|count| count.to_string());
        [
            pool.id(),
            pool.state.clone(),
            size,
            machines,
            ready,
            format!("{}-{}", pool.min, pool.max),
            pool.reason.clone(),
        ]
    };
    let text = tables::table(
        ["POOL", "STATE", "SIZE", "MACHINES", "READY", "LIMITS", "REASON"],
        pools.iter().map(row),
    );
    let waits: String = pools
        .iter()
        .flat_map(|pool| pool.waiting.iter().map(|wait| format!("\n{}: {}", pool.id(), printable(wait))))
        .collect();
    if waits.is_empty() { text } else { format!("{text}\n{waits}") }
}

pub(crate) fn one(pool: &PoolStatus) -> String {
    let source = |source: &SourceStatus| {
        let max = source.max.map(|max| max.to_string()).unwrap_or_default();
        [
            source.provider.clone(),
            format!("{} {}", source.kind, source.machine),
            source.machines.to_string(),
            max,
            source.error.clone().unwrap_or_default(),
        ]
    };
    let member = |member: &MemberStatus| {
        let remark = match member {
            MemberStatus { replaced: true, .. } => " (replaced)",
            MemberStatus { outdated: true, .. } => " (outdated)",
            _ => "",
        };
        let phase = format!("{}{remark}", member.phase.as_str());
        let [id, node] = [&member.id, &member.node].map(|id| id.clone().unwrap_or_default());
        [member.name.clone(), member.provider.clone(), id, phase, node]
    };
    let (used, of) = (pool.allocated, pool.allocatable);
    let kept: Vec<String> = pool
        .members
        .iter()
        .filter(|member| !member.kept_by.is_empty())
        .map(|member| {
            printable(&format!("{} is kept: it has {}.", member.name, member.kept_by.join(" and ")))
                .into_owned()
        })
        .collect();
    let parts = [
        Some(table(std::slice::from_ref(pool))),
        (of.memory > 0).then(|| {
            format!("Allocated: {} of {} MHz, {} of {} MiB.", used.cpu, of.cpu, used.memory, of.memory)
        }),
        (pool.blocked > 0 || pool.refused > 0).then(|| {
            format!(
                "Blocked allocations: {} that it could hold, and {} that it refuses.",
                pool.blocked, pool.refused
            )
        }),
        Some(tables::table(
            ["SOURCE", "KIND", "MACHINES", "MAX", "PASSED OVER"],
            pool.sources.iter().map(source),
        )),
        (!pool.members.is_empty()).then(|| {
            tables::table(["MACHINE", "PROVIDER", "ID", "PHASE", "NODE"], pool.members.iter().map(member))
        }),
        (!kept.is_empty()).then(|| kept.join("\n")),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join("\n\n")
}
