//! Drover's vocabulary, and the contract that a provider implements. Nothing here does I/O.
//!
//! A [`Provider`] is one account at one API. It offers [`Kind`]s of resource, each described by a
//! [`Schema`]. A kind reads [`Resource`]s and says which single [`Step`] brings one closer to its
//! declaration. Journaling, ownership checks, retries and waiting are the engine's job.

mod address;
#[doc(hidden)]
pub mod cloud;
mod condition;
mod cost;
mod diff;
mod discovery;
mod error;
mod health;
mod keeper;
mod kind;
#[doc(hidden)]
pub mod ledger;
mod machines;
mod operation;
pub mod ownership;
mod paging;
pub mod policy;
mod provider;
mod record;
mod resource;
#[doc(hidden)]
pub mod scheduler;
mod schema;
mod secret;
mod selector;
mod step;
pub mod text;
pub mod value;

pub use address::{Address, InvalidName, Stack};
pub use async_trait::async_trait;
pub use condition::Condition;
pub use cost::{Cost, Prices};
pub use diff::FieldChange;
#[doc(hidden)]
pub use diff::{Baseline, Origin, diff};
pub use discovery::{Discovery, Filter, Query};
pub use error::{ErrorClass, ProviderError};
pub use health::{Check, Quota, Usage, Verdict};
pub use keeper::{Keeper, MemberReview, PoolCase};
pub use kind::{Kind, Probe, Proposal, Update, prepare};
#[doc(hidden)]
pub use machines::Machines;
pub use operation::{JournalEntry, Operation, OperationState};
pub use ownership::{Credentials, Mark, Standing};
pub use paging::Pager;
pub use provider::{Limits, Provider};
pub use record::Action;
#[doc(hidden)]
pub use record::{OpenStep, Record, Unfinished};
pub use resource::{Lookup, Page, Resource, Unreadable};
pub use schema::{Field, OnChange, Problem, Schema, Shape};
pub use secret::{Redactor, Secret, SecretFields, TraceScope};
#[doc(hidden)]
pub use selector::Selector;
pub use step::{Gate, Next, Receipt, Step, TaskId, TaskState};
pub use value::{Path, Spec};
