//! Plugins in this process, each called both directly and over gRPC. `interop::plugins` has real ones.

mod host;
mod notes;
mod policies;
mod resources;

pub use notes::{note, with_notes};
