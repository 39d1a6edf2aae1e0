//! Keeps a delete from pulling something away from under another owner.

use drover_core::{ErrorClass, ProviderError, Resource};
use drover_http::Request;
use serde_json::Value;

use crate::{api::Api, ids::each, labels};

/// Fails unless each of `members`, which are IDs in the collection `plural`, is gone or in the stack of `used`.
pub(crate) async fn check_own(
    api: &Api,
    used: &Resource,
    plural: &str,
    members: &Value,
) -> Result<(), ProviderError> {
    let singular = plural.trim_end_matches('s');
    for id in each(members) {
        // Their owner changes too rarely to ask again for each step of one teardown.
        let member = match api.shared(Request::get(format!("/{plural}/{id}"))).await {
            Err(error) if error.class == ErrorClass::NotFound => continue,
            reply => reply?,
        };
        if used
            .mark
            .as_ref()
            .is_none_or(|mark| member[singular]["labels"][labels::STACK] != mark.stack().as_str())
        {
            let (what, name) =
                (singular.replace('_', " "), member[singular]["name"].as_str().unwrap_or_default());
            return Err(ProviderError::rejected(format!(
                "{what} `{name}` ({id}) uses it, and is not this stack's; take it off there first"
            )));
        }
    }
    Ok(())
}
