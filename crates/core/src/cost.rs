//! What resources cost.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// A provider's own price list.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Prices {
    /// The currency of all of it, such as `EUR`.
    pub currency: String,
    /// Whatever its kinds need for [`Kind::monthly_cost`](crate::Kind::monthly_cost).
    pub list: Value,
}

impl Prices {
    /// A price list in `currency`.
    pub fn new(currency: impl Into<String>, list: Value) -> Self {
        Self { currency: currency.into(), list }
    }
}

/// What something costs in a month, or by how much that changes, without tax and traffic.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Cost {
    /// The amount.
    pub monthly: f64,
    /// Its currency, such as `EUR`.
    pub currency: String,
}

impl Cost {
    /// `monthly` in `currency`, to four places.
    pub fn new(monthly: f64, currency: &str) -> Self {
        // Adding zero turns a negative zero into a plain one.
        Self { monthly: (monthly * 1e4).round() / 1e4 + 0.0, currency: currency.to_owned() }
    }

    /// The sum of `costs` in each of their currencies.
    #[doc(hidden)]
    pub fn totals<'a>(costs: impl IntoIterator<Item = &'a Self>) -> Vec<Self> {
        let mut sums = std::collections::BTreeMap::<&str, f64>::new();
        costs.into_iter().for_each(|cost| *sums.entry(&cost.currency).or_default() += cost.monthly);
        sums.into_iter().map(|(currency, monthly)| Self::new(monthly, currency)).collect()
    }
}

/// `4.50 EUR`, and with the `+` flag `+4.50 EUR`.
impl fmt::Display for Cost {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sign = if f.sign_plus() && self.monthly >= 0.0 { "+" } else { "" };
        write!(f, "{sign}{:.2} {}", self.monthly, crate::text::printable(&self.currency))
    }
}
