//! From manifest files to a plan.
//!
//! [`Loader`] reads a manifest, resolves its variables and files, and checks it against a
//! catalog of kinds. The planner then compares what is declared, recorded and observed. It is pure:
//! the same inputs give the same [`Plan`], and it does no I/O.

mod appraise;
mod catalog;
mod diagnostic;
#[doc(hidden)]
pub mod document;
mod export;
mod intent;
mod manifest;
mod notes;
mod plan;
mod planner;
mod schedule;
#[doc(hidden)]
pub mod template;

#[doc(hidden)]
pub use catalog::{Catalog, Offer};
pub use diagnostic::{Diagnostic, Diagnostics, Location};
#[doc(hidden)]
pub use export::{Adoptee, export};
#[doc(hidden)]
pub use intent::{Intent, Mandate};
#[doc(hidden)]
pub use manifest::{Attributes, Bundle, Declared, Expansion, json_schema};
pub use manifest::{Loader, Manifest};
pub use notes::Notes;
pub use plan::{Change, Held, Notice, Plan, PlanOptions, Summary};
#[doc(hidden)]
pub use planner::{Finding, Listing, Observed, Question, Recorded, plan, suspicion};
#[doc(hidden)]
pub use schedule::{ApplyJob, DeleteJob, Grant, Job, Schedule};
