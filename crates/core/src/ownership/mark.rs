//! The ownership mark that every managed resource carries at its provider.

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::digest;
use crate::{Address, Stack, text::is_label};

/// Says which stack and address a resource belongs to, and which resource that is. It outlives the store.
///
/// Each provider has its own way to write the [values](Mark::values) down. Later versions of the format may add
/// values but never change these, so a reader accepts any version.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Mark {
    stack: Stack,
    key: String,
    protect: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    details: Option<Box<Details>>,
}

/// What version 2 adds.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Details {
    /// Chosen anew for each resource, and so tells it from its successors. It also salts the digests.
    pub(super) birth: String,
    /// The ID of the resource that the mark was written on.
    pub(super) id: Option<String>,
    /// A digest of that resource's name.
    pub(super) name: Option<String>,
    /// A digest of its fingerprint, where IDs are reused.
    pub(super) fingerprint: Option<String>,
    /// Until its create has ended, a digest of its declaration.
    pub(super) creating: Option<String>,
    /// The [digests](super::declared) of the fields that apply only at creation.
    pub(super) declared: Option<String>,
    /// The readable fields that hold secrets, with `.` between them.
    pub(super) secret: Option<String>,
}

impl Details {
    pub(super) const BIRTH_DIGITS: usize = 10;
    /// Stands in `secret` for a list that is too long.
    pub(super) const ALL_FIELDS: &str = "all";

    pub(super) fn digest_of(&self, text: &str) -> String {
        digest(&[&self.birth, text], 6)
    }
}

impl Mark {
    /// The newest version of the format.
    pub const VERSION: u32 = 2;

    /// The names of all [values](Mark::values) that a mark may have.
    pub const KEYS: [&str; 10] =
        ["stack", "address", "protect", "birth", "id", "name", "print", "creating", "declared", "secret"];

    /// The mark of one address, as version 1 has it.
    pub fn new(stack: &Stack, address: &Address, protect: bool) -> Self {
        Self { stack: stack.clone(), key: Self::key_of(address), protect, details: None }
    }

    /// A mark of version 1 as read back from a provider, or `None` if the values cannot be one.
    pub fn parse(stack: &str, key: &str, protect: bool) -> Option<Self> {
        is_label(key).then_some(Self {
            stack: stack.parse().ok()?,
            key: key.to_owned(),
            protect,
            details: None,
        })
    }

    /// A mark of any version as read back from a provider. `value` gives what is written under one of [`Mark::KEYS`].
    pub fn from_values<'a>(value: impl Fn(&str) -> Option<&'a str>) -> Option<Self> {
        let mark = Self::parse(value("stack")?, value("address")?, value("protect") == Some("true"))?;
        let is_plain = |text: &&str| text.split('.').all(is_label);
        let detail = |key: &str| value(key).filter(is_plain).map(str::to_owned);
        let Some(birth) = detail("birth") else { return Some(mark) };
        Some(mark.with_details(Details {
            birth,
            id: detail("id"),
            name: detail("name"),
            fingerprint: detail("print"),
            creating: detail("creating"),
            declared: detail("declared"),
            secret: detail("secret"),
        }))
    }

    /// All that a provider has to write down, by name. The values have only letters, digits, `-`, `_` and `.`.
    pub fn values(&self) -> Vec<(&'static str, &str)> {
        let mut values = vec![
            ("stack", Some(self.stack.as_str())),
            ("address", Some(self.key.as_str())),
            ("protect", self.protect.then_some("true")),
        ];
        if let Some(details) = self.details() {
            values.extend([
                ("birth", Some(details.birth.as_str())),
                ("id", details.id.as_deref()),
                ("name", details.name.as_deref()),
                ("print", details.fingerprint.as_deref()),
                ("creating", details.creating.as_deref()),
                ("declared", details.declared.as_deref()),
                ("secret", details.secret.as_deref()),
            ]);
        }
        values.into_iter().filter_map(|(key, value)| Some((key, value?))).collect()
    }

    /// The version of the format that holds it.
    pub fn version(&self) -> u32 {
        if self.details.is_some() { Self::VERSION } else { 1 }
    }

    /// The mark for a create that chooses the resource's ID.
    #[must_use]
    pub fn for_id(mut self, id: &str) -> Self {
        if let Some(details) = &mut self.details {
            details.id = Some(id.to_owned());
        }
        self
    }

    /// The mark for a create that gives the resource a name that no other can have.
    #[must_use]
    pub fn for_unique_name(mut self, name: &str) -> Self {
        if let Some(details) = &mut self.details {
            details.name = Some(details.digest_of(name));
        }
        self
    }

    /// The mark for a create that leaves nothing for an update to do. With a unique name, that saves writing it again.
    #[must_use]
    pub fn for_single_request(mut self) -> Self {
        if let Some(details) = &mut self.details {
            details.creating = None;
        }
        self
    }

    /// Whether the create that wrote it had more to do.
    pub fn is_creating(&self) -> bool {
        self.details().is_some_and(|details| details.creating.is_some())
    }

    /// Whether it has digests of the fields that apply only at creation.
    pub fn tells_declaration(&self) -> bool {
        self.details().is_some_and(|details| details.declared.is_some())
    }

    /// Whether it says that `field` holds a secret.
    pub fn hides(&self, field: &str) -> bool {
        let names = self.details().and_then(|details| details.secret.as_deref());
        names.is_some_and(|names| names == Details::ALL_FIELDS || names.split('.').any(|name| name == field))
    }

    pub(super) fn details(&self) -> Option<&Details> {
        self.details.as_deref()
    }

    pub(super) fn with_details(self, details: Details) -> Self {
        Self { details: Some(Box::new(details)), ..self }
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
