//! The ownership mark that every managed resource carries at its provider.

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::{Address, Stack, text::is_label};

/// Says which stack and address a resource belongs to. It outlives the store.
///
/// Each provider has its own way to write the three values down. Later versions of the format may
/// add values but never change these, so a reader accepts any version.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Mark {
    stack: Stack,
    key: String,
    protect: bool,
}

impl Mark {
    /// The version of the format that providers write.
    pub const VERSION: u32 = 1;

    /// The mark of one address.
    pub fn new(stack: &Stack, address: &Address, protect: bool) -> Self {
        Self { stack: stack.clone(), key: Self::key_of(address), protect }
    }

    /// A mark as read back from a provider, or `None` if the values cannot be one.
    pub fn parse(stack: &str, key: &str, protect: bool) -> Option<Self> {
        is_label(key).then_some(Self { stack: stack.parse().ok()?, key: key.to_owned(), protect })
    }

    /// Spells an address as a label value: `db`, `web.2`, `workers.kx2q7-9f3a1c`, or `sha.<digest>` when those do not fit.
    #[doc(hidden)]
    pub fn key_of(address: &Address) -> String {
        let plain = address.to_string().replace('[', ".").replace(']', "");
        if is_label(&plain) {
            return plain;
        }
        format!("sha.{}", hex::encode(&Sha256::digest(address.to_string())[..16]))
    }

    /// The owning stack.
    pub fn stack(&self) -> &Stack {
        &self.stack
    }

    /// The address, as [`Mark::key_of`] spells it.
    pub fn key(&self) -> &str {
        &self.key
    }

    /// The address, unless the mark holds only its digest.
    pub fn address(&self) -> Option<Address> {
        let (name, rest) = self.key.split_once('.').unwrap_or((&self.key, ""));
        let (first, member) = rest.split_once('.').unwrap_or((rest, ""));
        let address: Address = name.parse().ok()?;
        match (first.parse().ok(), member) {
            _ if rest.is_empty() => Some(address),
            (Some(index), "") => Some(address.with_index(Some(index))),
            (Some(index), member) => address.with_index(Some(index)).with_member(member),
            (None, _) => address.with_member(rest),
        }
    }

    /// Whether deleting or replacing the resource is forbidden.
    pub fn protect(&self) -> bool {
        self.protect
    }

    /// Whether this is the mark of `address` in `stack`, protected or not.
    pub(crate) fn names(&self, stack: &Stack, address: &Address) -> bool {
        self.stack == *stack && self.key == Self::key_of(address)
    }

    /// Whether both marks name the same address, protected or not.
    #[doc(hidden)]
    pub fn same_owner(&self, other: &Self) -> bool {
        self.stack == other.stack && self.key == other.key
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mark(address: &str) -> Mark {
        Mark::new(&"shop".parse().unwrap(), &address.parse().unwrap(), false)
    }

    #[test]
    fn an_address_that_fits_a_label_stays_readable() {
        assert_eq!(mark("web[2]").key(), "web.2");
        assert_eq!(mark("web[2]").address().unwrap().to_string(), "web[2]");
    }

    #[test]
    fn a_pools_member_is_known_by_its_mark_and_cannot_be_declared() {
        for text in ["workers.kx2q7-9f3a1c", "workers[1].kx2q7-9f3a1c"] {
            let address = Address::try_from(text.to_owned()).unwrap();
            let read = Mark::new(&"shop".parse().unwrap(), &address, false).address().unwrap();
            assert_eq!((read.to_string(), read.keeper().unwrap().name()), (text.to_owned(), "workers"));
            assert!(text.parse::<Address>().is_err());
        }
    }

    #[test]
    fn an_address_that_breaks_label_rules_becomes_a_digest() {
        for address in ["_hidden", &"x".repeat(64)] {
            assert!(is_label(mark(address).key()));
            assert_eq!(mark(address).address(), None);
        }
        assert_ne!(mark("_a").key(), mark("_a[0]").key());
    }
}
