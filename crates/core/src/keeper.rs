//! What the planner asks of a kind whose resources make and delete machines by themselves, as a pool does.

use crate::{Address, Resource, Spec};

/// What a machine that carries a member's mark, and has no record, is to its pool.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Membership {
    /// It was made from one of the declared templates.
    AsDeclared,
    /// It was made from another template, or there is no telling.
    Different,
    /// It only has a copy of a member's mark.
    Stray,
}

/// A kind with [members](Address::keeper). In each call `spec` is what is declared, and `pool` is the resource as it
/// is now, if it exists.
pub trait Keeper: Send + Sync {
    /// What `machine`, whose mark names `member`, is to the pool.
    fn membership(
        &self,
        spec: &Spec,
        pool: Option<&Resource>,
        member: &Address,
        machine: &Resource,
    ) -> Membership;

    /// Which of `members` the pool would delete to match `spec`, in words.
    fn sacrifices(&self, spec: &Spec, pool: Option<&Resource>, members: &[Address]) -> Option<String>;
}
