//! Pools, against a model of Nomad. `interop::nomad` runs the real one.

mod braking;
mod controlling;
mod declaring;
mod fitting;
mod growing;
mod keeping;
mod shrinking;
mod surviving;
