//! The one judge of ownership. Plans, pools, drift and the Kubernetes controllers all ask it.
//!
//! It is pure, and answers four questions:
//!
//! | Question | Answer |
//! |---|---|
//! | Is this the resource that its mark was written on? | [`provenance`] |
//! | Is it the one that a record means? | [`Record::standing`](crate::Record::standing) |
//! | Which resource, if any, stands behind an address? | [`judge`] |
//! | Is what seems gone at a provider really gone? | [`Evidence`] |
//!
//! [`Marker`] makes the marks that those answers rest on.

mod credentials;
mod declared;
mod evidence;
mod judge;
mod mark;
mod marker;
mod standing;

use sha2::{Digest, Sha256};

pub use self::{
    credentials::Credentials,
    evidence::{Evidence, Sighting},
    judge::{Case, Claim, Judgement, Owner, judge},
    mark::Mark,
    marker::Marker,
    standing::{Provenance, Standing, provenance},
};

/// The first `digits` hex digits of the SHA-256 of `parts`.
fn digest(parts: &[&str], digits: usize) -> String {
    let mut text = hex::encode(Sha256::digest(parts.join("\0")));
    text.truncate(digits);
    text
}

#[cfg(test)]
mod tests;
