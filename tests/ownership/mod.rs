//! Whose a resource is, and what may be done to it.

mod accounts;
mod consent;
mod copies;
mod duplicates;
mod rules;
mod taking_over;
