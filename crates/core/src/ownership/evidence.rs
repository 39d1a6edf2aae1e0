//! Whether a provider's word that something is gone can be believed.
//!
//! A token for another project makes everything look deleted. Believing that would create all of it a second time,
//! or drop the records of machines that still run.

use super::{Credentials, Standing};
use crate::{Lookup, Record, Resource};

/// So many resources do not all go by hand at once, even if the credentials are the same.
const TOO_MANY: usize = 3;

/// What a provider says about one thing that it should have.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Sighting {
    /// The provider has it, so this is the right account.
    Present,
    /// The provider does not have it, and it may well have been deleted.
    Missing,
    /// The provider does not have it, but it was last seen with other credentials, or is known to be running.
    Misplaced,
}

/// The sightings at one provider, counted.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Evidence {
    is_proof: bool,
    missing: usize,
    misplaced: usize,
}

impl Extend<Sighting> for Evidence {
    fn extend<I: IntoIterator<Item = Sighting>>(&mut self, sightings: I) {
        for sighting in sightings {
            match sighting {
                Sighting::Present => self.is_proof = true,
                Sighting::Missing => self.missing += 1,
                Sighting::Misplaced => self.misplaced += 1,
            }
        }
    }
}

impl Evidence {
    /// Whether the provider shows anything that it should have.
    pub fn is_proof(&self) -> bool {
        self.is_proof
    }

    /// Whether the credentials may be those of another account, so that nothing may be created or forgotten.
    pub fn is_suspect(&self) -> bool {
        !self.is_proof() && (self.misplaced > 0 || self.missing >= TOO_MANY)
    }

    /// Why nothing may be done at `provider`, if it is suspect.
    pub fn suspicion(&self, provider: &str) -> Option<String> {
        if !self.is_suspect() {
            return None;
        }
        let missing = match self.missing + self.misplaced {
            1 => format!("the one resource recorded at `{provider}` is missing"),
            count => format!("all {count} resources recorded at `{provider}` are missing"),
        };
        let cause = if self.misplaced > 0 {
            "and nothing recorded has been seen with its present token and endpoint, which may be another project's"
        } else {
            "as they would be with a token for another project"
        };
        Some(format!("{missing}, {cause}; check its token and endpoint, or pass `--confirm-gone {provider}`"))
    }
}

impl Record {
    /// Whether its resource was last seen with these credentials. A provider that names none never changes them.
    pub fn was_seen_with(&self, credentials: Option<&Credentials>) -> bool {
        credentials.is_none_or(|credentials| self.credentials.as_deref() == Some(credentials.id()))
    }

    /// Notes that its resource has just been seen with these credentials.
    pub fn note_seen_with(&mut self, credentials: Option<&Credentials>) {
        self.credentials = credentials.map(|credentials| credentials.id().to_owned());
    }

    /// What the lookup of its ID says about the account. `has_successor` is whether another resource there was made
    /// for its address, as when another store has replaced it.
    pub fn sighting(
        &self,
        lookup: &Lookup,
        has_successor: bool,
        credentials: Option<&Credentials>,
    ) -> Option<Sighting> {
        match self.standing(lookup) {
            Standing::Ours(_) | Standing::NotOurs(_) => Some(Sighting::Present),
            Standing::Unknown(_) => None,
            // The record is from before credentials were noted, so nothing says that they have changed.
            Standing::Gone if has_successor && self.credentials.is_none() => Some(Sighting::Present),
            // Another project may hold a stack of the same name, so a successor proves nothing there.
            Standing::Gone if !self.was_seen_with(credentials) => Some(Sighting::Misplaced),
            Standing::Gone if has_successor => Some(Sighting::Present),
            // Its own operation may have deleted it, or never made it.
            Standing::Gone if self.unfinished.is_some() => None,
            Standing::Gone => Some(Sighting::Missing),
        }
    }

    /// So too for a create that was never answered, given all that is `listed` of its kind.
    pub fn sighting_of_create<'a>(
        &self,
        mut listed: impl Iterator<Item = &'a Resource>,
        credentials: Option<&Credentials>,
    ) -> Option<Sighting> {
        if self.open_step().is_none() || self.credentials.is_none() || self.was_seen_with(credentials) {
            return None;
        }
        Some(if listed.any(|resource| self.has_made(resource)) {
            Sighting::Present
        } else {
            Sighting::Misplaced
        })
    }
}
