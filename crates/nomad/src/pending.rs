//! The work that Nomad has found no place for.

use std::{collections::BTreeSet, sync::Arc};

use drover_core::scheduler::{Needs, Pending, WorkloadState};

use crate::{
    job::{Group, Job, require},
    placement::Requirement,
    wire::{Allocation, CsiVolume, Evaluation, JobRow, PlacementFailure},
};

/// How the reasons start for which Nomad rules a node out by a rule that is judged here too.
const JUDGED: [&str; 11] = [
    "${",
    "computed class ineligible",
    "distinct_",
    "missing drivers",
    "missing devices",
    "missing network",
    "missing host network",
    "missing compatible host volumes",
    "missing CSI Volume",
    "CSI plugin",
    "did not meet topology requirement",
];

/// `needs`, with what only Nomad's own reasons tell.
fn with_reasons(needs: Arc<Needs>, failure: Option<&PlacementFailure>) -> Arc<Needs> {
    let Some(failure) = failure else { return needs };
    let mut needs = Arc::unwrap_or_clone(needs);
    for limit in &failure.quota_exhausted {
        require(&mut needs, Requirement::Impossible(format!("more quota ({limit})")));
    }
    for reason in failure.constraint_filtered.keys() {
        if !JUDGED.iter().any(|start| reason.starts_with(start)) {
            require(&mut needs, Requirement::Unjudged(format!("a node that is not ruled out by `{reason}`")));
        }
    }
    Arc::new(needs)
}

/// The indexes of the `queued` allocations of `group`, given those that are `placed`. Those of a batch job that have
/// finished are not placed any more, and they are the lowest.
fn missing_indexes(group: &Group, queued: u32, placed: &BTreeSet<u32>) -> Vec<u32> {
    (0..group.count).rev().filter(|index| !placed.contains(index)).take(queued as usize).collect()
}

/// An evaluation's own figures are partial, and stale once some of its work is placed. So the sizes come from the
/// job, and the counts from its summary. `allocations` are the job's own.
pub(crate) fn of_job(
    job: &Job,
    row: &JobRow,
    evaluation: &Evaluation,
    allocations: &[&Allocation],
    volumes: &[CsiVolume],
) -> Vec<Pending> {
    let mut pending = Vec::new();
    for (name, counts) in &row.job_summary.summary {
        let (Some(group), Ok(queued @ 1..)) = (job.groups.get(name), u32::try_from(counts.queued)) else {
            continue;
        };
        let needs = |index: u32| with_reasons(group.needs_of(index, volumes), evaluation.failures.get(name));
        if group.has_volumes_per_allocation() {
            let live = allocations
                .iter()
                .filter(|one| one.task_group == *name && one.state() != WorkloadState::Stopping);
            let placed: BTreeSet<u32> = live.map(|one| one.index()).collect();
            for index in missing_indexes(group, queued, &placed) {
                pending.push(Pending { count: 1, needs: needs(index) });
            }
        } else {
            pending.push(Pending { count: queued, needs: needs(0) });
        }
    }
    pending
}
