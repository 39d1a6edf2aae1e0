//! Tells one way of reaching a provider from another.

use std::fmt;

use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

use super::digest;

/// Stands for a provider's endpoint and credentials, without holding them.
///
/// Records remember under which credentials their resources were last seen. So when all of them are missing, Drover
/// knows whether it may be looking at another account.
#[derive(Clone)]
pub struct Credentials {
    id: String,
    key: Option<Hmac<Sha256>>,
}

impl Credentials {
    /// For an API token. `account` is whatever else chooses the account, such as the endpoint and a project's ID.
    ///
    /// The token also keys the digests of secrets in marks, so it must be random, and not a person's password.
    pub fn token(account: &[&str], token: &str) -> Self {
        let key = digest(&["drover mark key", token], 64);
        Self { id: digest(&[&account.join("\0"), &key], 16), key: Hmac::new_from_slice(key.as_bytes()).ok() }
    }

    /// For a login with a password. A password can be guessed, so nothing is derived from it, and marks say nothing
    /// about secrets.
    pub fn login(account: &[&str]) -> Self {
        Self { id: digest(account, 16), key: None }
    }

    /// What a record keeps of them.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// The first `digits` hex digits of an HMAC of `parts`, which only a holder of the token can compute.
    pub fn sign(&self, parts: &[&str], digits: usize) -> Option<String> {
        let signature = self.key.clone()?.chain_update(parts.join("\0")).finalize();
        let mut text = hex::encode(signature.into_bytes());
        text.truncate(digits);
        Some(text)
    }
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Credentials").field("id", &self.id).finish_non_exhaustive()
    }
}
