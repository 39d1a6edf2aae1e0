//! What the engine does for a provider whose API can hold no mark, and can list nothing.

use std::sync::Arc;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Address, Mark, ProviderError, Spec, Stack};

/// What is remembered of one resource. Its JSON form, sealed, is part of the store's format.
#[derive(Clone, Serialize, Deserialize)]
pub struct Entry {
    /// Its kind.
    pub kind: String,
    /// An ID that no other of that kind has.
    pub id: String,
    /// The mark that it would carry.
    pub mark: Mark,
    /// The provider's own business.
    pub state: Value,
}

/// How much a provider's remark matters.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Tone {
    /// It says how far an operation has come, and the next takes its place.
    Progress,
    /// It is worth reading.
    Info,
    /// Something may be wrong.
    Warning,
    /// Something is.
    Error,
}

/// One provider's part of the store, of the known secrets and of the event stream.
#[async_trait]
pub trait Ledger: Send + Sync {
    /// All of one kind.
    async fn all(&self, kind: &str) -> Result<Vec<Arc<Entry>>, ProviderError>;

    /// One of them.
    async fn get(&self, kind: &str, id: &str) -> Result<Option<Arc<Entry>>, ProviderError>;

    /// Those that carry `mark`, protected or not.
    async fn marked(&self, kind: &str, mark: &Mark) -> Result<Vec<Arc<Entry>>, ProviderError>;

    /// Drops some and stores another, durably and all at once. With `fresh`, that one's ID gets a
    /// number after it if it is taken. Returns the ID.
    async fn write(
        &self,
        dropped: &[Arc<Entry>],
        stored: Option<Entry>,
        fresh: bool,
    ) -> Result<String, ProviderError>;

    /// Whether a stack has had this ID as its own, and still remembers it.
    async fn is_recorded(&self, kind: &str, id: &str) -> Result<bool, ProviderError>;

    /// Masks `secret` everywhere from now on.
    fn conceal(&self, secret: &str);

    /// Whether `text` holds a known secret.
    fn is_secret(&self, text: &str) -> bool;

    /// All the known secrets.
    fn redactor(&self) -> crate::Redactor;

    /// Publishes a remark, with the apply that is working on its subject if there is one.
    fn tell(&self, subject: Option<(Stack, Address)>, tone: Tone, message: &str);
}

/// What only the provider can say about a change.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Forecast {
    /// The fields whose new values only a new resource can have.
    pub replaces: Vec<String>,
    /// Whether the resource is as proposed already, though that could not be seen from its fields.
    pub is_unchanged: bool,
    /// The outputs after a change in place, of which any may be unknown.
    pub outputs: Option<Spec>,
    /// The fields that hold secrets.
    pub secret: Vec<String>,
}
