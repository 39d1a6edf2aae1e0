//! What a provider reports about its resources.

use std::collections::{BTreeMap, HashSet};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Mark, ProviderError, Spec};

/// A resource as it is at its provider, managed or not.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Resource {
    /// The provider's ID, unique within the kind.
    pub id: String,
    /// What people call it.
    pub name: String,
    /// The provider's word for its state.
    pub status: String,
    /// The ownership mark that it carries.
    pub mark: Option<Mark>,
    /// What label selectors match against.
    pub labels: BTreeMap<String, String>,
    /// Its fields, spelt as [`prepare`](crate::prepare) spells a declaration, and without the mark.
    pub spec: Spec,
    /// The outputs of its schema that have a value now.
    pub outputs: Spec,
    /// Tells it from a later resource with the same ID. It is the ID where IDs are never reused.
    pub fingerprint: String,
    /// Whether an ordinary edit can change the fingerprint, so that another one does not prove another resource.
    #[serde(skip)]
    pub fingerprint_is_editable: bool,
    /// Why it takes no write now, if it is in the middle of something.
    pub busy: Option<String>,
    /// What its owner should know about it.
    pub warnings: Vec<String>,
    /// Whatever its kind needs to build the next step. Never shown or stored.
    #[serde(skip)]
    pub private: Value,
    /// The fields and outputs that its provider calls secret.
    #[doc(hidden)]
    #[serde(skip)]
    pub secret: Vec<String>,
    /// Why it needs an update though no field differs.
    #[doc(hidden)]
    #[serde(skip)]
    pub incomplete: Option<String>,
}

impl Resource {
    /// An unmarked resource with no fields.
    pub fn new(id: impl Into<String>, name: impl Into<String>, status: impl Into<String>) -> Self {
        let id = id.into();
        Self {
            fingerprint: id.clone(),
            fingerprint_is_editable: false,
            id,
            name: name.into(),
            status: status.into(),
            mark: None,
            labels: BTreeMap::new(),
            spec: Spec::new(),
            outputs: Spec::new(),
            busy: None,
            warnings: Vec::new(),
            private: Value::Null,
            secret: Vec::new(),
            incomplete: None,
        }
    }
}

/// The answer to "is this resource there?". Whether it is ours is a matter of its mark.
#[derive(Debug, Clone, PartialEq)]
#[expect(clippy::large_enum_variant, reason = "nearly every lookup is `Present`")]
pub enum Lookup {
    /// It is there.
    Present(Resource),
    /// The provider confirms that it does not exist. A list that lacks it is no such confirmation.
    Gone,
    /// It may or may not be there. Class [`Busy`](crate::ErrorClass::Busy) means that asking again will tell.
    Unknown(ProviderError),
}

/// A resource that is listed but whose mark and fields cannot be read.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Unreadable {
    /// The provider's ID.
    pub id: String,
    /// Why it cannot be read.
    pub error: ProviderError,
}

impl Unreadable {
    /// A listed resource that cannot be read.
    pub fn new(id: impl Into<String>, error: ProviderError) -> Self {
        Self { id: id.into(), error }
    }
}

/// One page of a listing.
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct Page {
    /// The resources on this page.
    pub resources: Vec<Resource>,
    /// Those on this page that cannot be read.
    pub unreadable: Vec<Unreadable>,
    /// The cursor of the next page, if there is one.
    pub next: Option<String>,
}

impl Page {
    /// A page of readable resources.
    pub fn new(resources: Vec<Resource>, next: Option<String>) -> Self {
        Self { resources, unreadable: Vec::new(), next }
    }

    /// Appends the following page. What is on both is taken from that one.
    pub fn append(&mut self, following: Self) {
        let repeated: HashSet<&str> = following
            .resources
            .iter()
            .map(|one| &*one.id)
            .chain(following.unreadable.iter().map(|one| &*one.id))
            .collect();
        self.resources.retain(|one| !repeated.contains(&*one.id));
        self.unreadable.retain(|one| !repeated.contains(&*one.id));
        self.resources.extend(following.resources);
        self.unreadable.extend(following.unreadable);
        self.next = following.next;
    }
}
