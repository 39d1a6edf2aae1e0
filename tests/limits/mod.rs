//! The real binary when its output, its providers, its clients or its state folder fail it.

mod clients;
mod delays;
mod output;
mod replies;
mod state_folder;
