//! What the planner asks of a kind whose resources make and delete machines by themselves, as a pool does.

use crate::{Address, Resource, Spec};

/// A pool as a plan finds it.
#[derive(Debug, Clone, Copy)]
pub struct PoolCase<'a> {
    /// What is declared.
    pub spec: &'a Spec,
    /// The pool as it is now, if it exists.
    pub pool: Option<&'a Resource>,
    /// The members that have records.
    pub recorded: &'a [Address],
    /// Those that have none, each with its machine.
    pub found: &'a [(Address, &'a Resource)],
    /// Whether secrets that cannot be compared are taken to be as declared.
    pub trusts_secrets: bool,
}

/// What applying its declaration would mean for a pool's members.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct MemberReview {
    /// Whether all that were found were made from its templates.
    pub found_as_declared: bool,
    /// Which members it would delete, in words.
    pub sacrifices: Option<String>,
}

/// A kind with [members](Address::keeper).
pub trait Keeper: Send + Sync {
    /// Whether `machine`, whose mark names `member` and which has no record, only has a copy of that mark.
    fn is_stray(&self, spec: &Spec, pool: Option<&Resource>, member: &Address, machine: &Resource) -> bool;

    /// Holds the members against the declaration.
    fn review(&self, case: PoolCase<'_>) -> MemberReview;
}
