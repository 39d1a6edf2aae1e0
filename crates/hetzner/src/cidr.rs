//! Address ranges, in the one spelling that the API stores.

use std::net::IpAddr;

use drover_core::{Path, Problem};
use ipnet::IpNet;
use serde_json::Value;

pub(crate) fn parse(value: &Value) -> Option<IpNet> {
    let text = value.as_str()?;
    text.parse().ok().or_else(|| text.parse::<IpAddr>().ok().map(IpNet::from))
}

/// Checks and respells a range, which lies at `at`. A bare address is a range of one.
pub(crate) fn normalize(at: &Path, value: &mut Value) -> Result<IpNet, Problem> {
    match parse(value) {
        Some(range) if range == range.trunc() => {
            *value = range.to_string().into();
            Ok(range)
        }
        Some(range) => Err(Problem::new(
            at.clone(),
            format!("{value} has host bits"),
            format!("write `{}`", range.trunc()),
        )),
        None => Err(Problem::new(
            at.clone(),
            format!("{value} is not an address range"),
            "write it like `10.0.0.0/16` or `2001:db8::/32`",
        )),
    }
}

/// Checks and respells one address.
pub(crate) fn normalize_address(at: &Path, value: &mut Value) -> Result<(), Problem> {
    let address = value.as_str().and_then(|text| text.parse::<IpAddr>().ok());
    *value = address
        .ok_or_else(|| {
            Problem::new(
                at.clone(),
                format!("{value} is not an IP address"),
                "write it with no prefix length",
            )
        })?
        .to_string()
        .into();
    Ok(())
}
