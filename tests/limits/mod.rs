//! The real binary when its output, its providers, its clients or its state folder fail it.

mod output;
mod replies;
mod state_folder;
