//! What a person can ask of a pool directly.

use std::collections::BTreeSet;

use drover_actors::Error;
use drover_core::{Address, text::suggest};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{MemberStatus, Phase, PoolStatus, decide::PROTECTION, now, spec::Pool, state::State};

/// A request to resize, pause or resume a pool.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Scale {
    /// Its address, or `STACK/ADDRESS`.
    pub pool: String,
    /// How many machines it is to have.
    pub size: Option<u32>,
    /// The members that are to go, each by its name, address or ID. Without `size` the pool shrinks by as many, down to
    /// its `min`. New machines make up the rest first.
    #[serde(default)]
    pub remove: Vec<String>,
    /// Whether to pause it, which calls its drains off, or to resume it. This goes with nothing else.
    pub paused: Option<bool>,
    /// Remove machines even if work or data is lost with them.
    #[serde(default)]
    pub force: bool,
    /// Providers at which its missing machines are confirmed to be gone.
    #[serde(default)]
    pub confirm_gone: BTreeSet<String>,
}

impl Scale {
    /// A request that `pool` have `size` machines.
    pub fn new(pool: impl Into<String>, size: u32) -> Self {
        Self { pool: pool.into(), size: Some(size), ..Self::default() }
    }

    /// A request that `pool` remove `member`.
    pub fn remove(pool: impl Into<String>, member: impl Into<String>) -> Self {
        Self { pool: pool.into(), remove: vec![member.into()], ..Self::default() }
    }

    /// A request that `pool` be paused, or go on.
    pub fn set_paused(pool: impl Into<String>, paused: bool) -> Self {
        Self { pool: pool.into(), paused: Some(paused), ..Self::default() }
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        let resizes = self.size.is_some() || !self.remove.is_empty();
        let cause = match self.paused {
            None if !resizes => "give `size`, `remove` or `paused`",
            Some(_) if resizes || self.force => "`paused` goes with neither `size`, `remove` nor `force`",
            _ => return Ok(()),
        };
        Err(Error::Invalid(cause.to_owned()))
    }

    /// What this asks of the pool `id`. Its `status` is needed to remove members.
    pub(crate) fn resolve(
        &self,
        id: &str,
        pool: &Pool,
        status: Option<&PoolStatus>,
    ) -> Result<Resize, Error> {
        let members = status.map_or(&[][..], |status| &status.members);
        let (mut removals, mut names) = (BTreeSet::new(), Vec::new());
        let mut left = status.map_or(0, |status| status.machines.min(status.size));
        for wanted in &self.remove {
            let member = find_member(id, members, wanted.trim())?;
            // Protection is read afresh later. For the rest, no new machine is to be bought first in vain.
            if let Some(cause) = member.kept_by.iter().find(|cause| *cause != PROTECTION)
                && !self.force
            {
                let name = &member.name;
                return Err(Error::Conflict(format!(
                    "{name} has {cause}; pass `--force` to remove it all the same"
                )));
            }
            if removals.insert(member.address.clone()) {
                names.push(member.name.clone());
                let counts = !member.replaced && !matches!(member.phase, Phase::Draining | Phase::Deleting);
                left = left.saturating_sub(counts.into());
            }
        }
        let size = self.size.unwrap_or(left.max(pool.min).min(pool.most()));
        if !(pool.min..=pool.most()).contains(&size) {
            return Err(Error::Invalid(format!(
                "{id} has from {} to {} machines; change `min` or `max` in its manifest to go past that",
                pool.min,
                pool.most()
            )));
        }
        let reason = match &names[..] {
            [] => format!("it was scaled to {size} by hand"),
            names => format!("it was told to remove {}", names.join(", ")),
        };
        Ok(Resize { size, force: self.force, removals, reason })
    }
}

fn find_member<'a>(pool: &str, members: &'a [MemberStatus], wanted: &str) -> Result<&'a MemberStatus, Error> {
    let is_meant = |member: &&MemberStatus| {
        !wanted.is_empty()
            && (member.name == wanted
                || member.address.to_string() == wanted
                || [&member.id, &member.node].iter().any(|id| id.as_deref() == Some(wanted)))
    };
    match members.iter().filter(is_meant).collect::<Vec<_>>()[..] {
        [only] => Ok(only),
        [] => {
            let advice = suggest(wanted, members.iter().map(|member| member.name.as_str()));
            Err(Error::Invalid(format!("{pool} has no member `{wanted}`; {advice}")))
        }
        _ => Err(Error::Invalid(format!("several members of {pool} answer to `{wanted}`; give its address"))),
    }
}

/// A request to resize, with its members found.
pub(crate) struct Resize {
    size: u32,
    force: bool,
    removals: BTreeSet<Address>,
    reason: String,
}

impl Resize {
    /// What an outside autoscaler asks for.
    pub(crate) fn forced(size: u32) -> Self {
        Self { size, force: true, removals: BTreeSet::new(), reason: format!("it was scaled to {size}") }
    }

    pub(crate) fn apply(&self, state: &mut State) {
        state.size = self.size;
        state.manual = true;
        state.force = self.force;
        state.removals.clone_from(&self.removals);
        state.grown = now();
        state.reason.clone_from(&self.reason);
        // A person may know that what blocked the last move has passed.
        state.failed_move = None;
    }

    /// Drops what has not been removed, from a pool that is stuck with this `status`. An aim to grow stays, and so does
    /// a later request.
    pub(crate) fn withdraw(&self, state: &mut State, status: &PoolStatus) {
        if state.reason != self.reason {
            return;
        }
        state.force = false;
        if status.machines > self.size || !state.removals.is_empty() {
            state.size = state.size.max(status.machines);
            state.removals.clear();
            state.reason = format!("{}, which failed", self.reason);
        }
    }
}
