//! Node pools: machines from ordered sources, sized by a scheduler's work or by hand.
//!
//! Give [`Pools`] to an engine as a controller, and manifests can declare `drover.pool`. A supervisor
//! then tends every pool. Any other engine tends one only while an apply or [`Pools::scale`] waits for it.
//!
//! ```no_run
//! # async fn example(builder: drover_actors::Builder) -> Result<(), drover_actors::Error> {
//! let pools = drover_pools::Pools::new();
//! let _engine = builder.controller(pools.clone()).watch().start().await?;
//! pools.scale(&drover_pools::Scale::new("workers", 3)).await?;
//! # Ok(()) }
//! ```

mod book;
mod census;
mod decide;
mod handle;
mod keeper;
mod kind;
mod memory;
mod rules;
mod scale;
mod shared;
mod spec;
mod state;
mod status;
mod tags;
mod tend;

use std::time::SystemTime;

pub use drover_core::scheduler::Room;

use crate::shared::{Shared, Verdict};
pub use crate::{
    book::pause_all,
    decide::Phase,
    handle::Pools,
    scale::Scale,
    status::{MemberStatus, PoolStatus, SourceStatus},
};

const KIND: &str = "drover.pool";

/// The time in Unix seconds. It follows tokio's clock where that is paused and runs ahead.
#[expect(clippy::disallowed_types, reason = "it measures how far tokio's clock is from the real one")]
fn now() -> u64 {
    let (ours, real) = (tokio::time::Instant::now().into_std(), std::time::Instant::now());
    let wall = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default() + ours.saturating_duration_since(real);
    wall.saturating_sub(real.saturating_duration_since(ours)).as_secs()
}
