//! The capability of a kind whose resources are machines.

use async_trait::async_trait;

use crate::{ProviderError, Resource, Spec};

/// What a pool needs to know about a kind of machine. Such a kind has the field `running`.
#[async_trait]
pub trait Machines: Send + Sync {
    /// The field that holds a machine's host name.
    fn name_field(&self) -> &'static str;

    /// The cores and the MiB of memory that a machine made from `spec` has.
    async fn size(&self, spec: &Spec) -> Result<(u64, u64), ProviderError>;

    /// Fails with [`NoCapacity`](crate::ErrorClass::NoCapacity) if it is known that there is no room for
    /// one more such machine besides the `others` that are being made.
    async fn check_room(&self, _spec: &Spec, _others: u32) -> Result<(), ProviderError> {
        Ok(())
    }

    /// Where time is billed by the started hour: since when, in Unix seconds.
    fn billed_since(&self, _machine: &Resource) -> Option<u64> {
        None
    }
}
