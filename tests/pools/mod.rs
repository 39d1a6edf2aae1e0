//! Pools, against a model of Nomad. `interop::nomad` runs the real one.

mod declaring;
mod growing;
mod shrinking;
mod surviving;
