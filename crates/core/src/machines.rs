//! The capability of a kind whose resources are machines.

use async_trait::async_trait;

use crate::{Problem, ProviderError, Resource, Spec};

/// What a pool needs to know about a kind of machine.
#[async_trait]
pub trait Machines: Send + Sync {
    /// The field that holds a machine's host name.
    fn name_field(&self) -> &'static str;

    /// The field that says whether a machine runs.
    fn power_field(&self) -> &'static str {
        "running"
    }

    /// The field that holds what a machine runs at its first boot.
    fn user_data_field(&self) -> &'static str {
        "user_data"
    }

    /// The fields that tell one source of such machines from another at a glance, such as the type and the place.
    fn summary_fields(&self) -> &'static [&'static str];

    /// The switch that makes the provider refuse to delete a machine.
    fn protection_field(&self) -> &'static str;

    /// What in `spec` only one machine can have, besides the fields that the schema calls unique.
    fn check_template(&self, _spec: &Spec) -> Vec<Problem> {
        Vec::new()
    }

    /// Whether `resource` is only something to make machines from.
    fn is_image(&self, _resource: &Resource) -> bool {
        false
    }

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
