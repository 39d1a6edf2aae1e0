//! The `version` and `semver` operators. Their versions have any number of parts, so they are not all semantic ones.

use std::cmp::Ordering;

use semver::Prerelease;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Syntax {
    /// Has `~>`, and a prerelease meets only a bound that is a prerelease of the same version.
    Version,
    /// Orders prereleases as Semantic Versioning does.
    Semver,
}

struct Version {
    /// As many as were written.
    numbers: Vec<u64>,
    prerelease: Prerelease,
}

impl Version {
    fn parse(text: &str) -> Option<Self> {
        let text = text.trim().trim_start_matches('v').split('+').next()?;
        let end = text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len());
        let (numbers, prerelease) = text.split_at(end);
        Some(Self {
            numbers: numbers.split('.').map(|number| number.parse().ok()).collect::<Option<_>>()?,
            prerelease: Prerelease::new(prerelease.strip_prefix('-').unwrap_or(prerelease)).ok()?,
        })
    }

    fn number(&self, at: usize) -> u64 {
        self.numbers.get(at).copied().unwrap_or(0)
    }

    fn compare_numbers(&self, other: &Self) -> Ordering {
        let places = 0..self.numbers.len().max(other.numbers.len());
        places.clone().map(|at| self.number(at)).cmp(places.map(|at| other.number(at)))
    }

    fn meets(&self, operator: &str, bound: &Self, syntax: Syntax) -> Option<bool> {
        let order = self.compare_numbers(bound).then_with(|| self.prerelease.cmp(&bound.prerelease));
        let is_comparable = syntax == Syntax::Semver
            || self.prerelease.is_empty()
            || (!bound.prerelease.is_empty() && self.compare_numbers(bound).is_eq());
        Some(match operator {
            "" | "=" => order.is_eq(),
            "!=" => order.is_ne(),
            ">" => is_comparable && order.is_gt(),
            ">=" => is_comparable && order.is_ge(),
            "<" => is_comparable && order.is_lt(),
            "<=" => is_comparable && order.is_le(),
            "~>" if syntax == Syntax::Version => {
                let keeps_prefix = (0..bound.numbers.len() - 1).all(|at| self.number(at) == bound.number(at));
                let is_same_sort = self.prerelease.is_empty() == bound.prerelease.is_empty();
                is_comparable && is_same_sort && order.is_ge() && keeps_prefix
            }
            _ => return None,
        })
    }
}

/// Whether `version` meets all the comma-separated `bounds`, or `None` if either cannot be read here.
pub(super) fn satisfies(version: &str, bounds: &str, syntax: Syntax) -> Option<bool> {
    let version = Version::parse(version)?;
    for bound in bounds.split(',').map(str::trim) {
        let (operator, bound) = bound.split_at(bound.find(|c: char| !"=!<>~".contains(c))?);
        if !version.meets(operator, &Version::parse(bound)?, syntax)? {
            return Some(false);
        }
    }
    Some(true)
}

#[cfg(test)]
mod tests {
    use super::{Syntax::*, *};

    #[test]
    fn versions_meet_bounds_as_in_nomad() {
        for (version, bounds, syntax, expected) in [
            ("1.11.3", ">= 1.9", Version, Some(true)),
            ("1.11.3", ">= 1.9, < 1.11", Version, Some(false)),
            ("v1.2", "1.2.0", Version, Some(true)),
            ("1.2.3.4", "> 1.2.3", Version, Some(true)),
            ("1.11.3+ent", "= 1.11.3", Version, Some(true)),
            ("1.11.3", "~> 1.9", Version, Some(true)),
            ("1.11.3", "~> 1.9.0", Version, Some(false)),
            ("2.0.0", "~> 1.9", Version, Some(false)),
            ("6.8.0-45-generic", ">= 5.0", Version, Some(false)),
            ("6.8.0-45-generic", ">= 5.0", Semver, Some(true)),
            ("1.7.0-beta.1", ">= 1.7.0", Semver, Some(false)),
            ("1.7.0-rc1", ">= 1.7.0-beta1", Version, Some(true)),
            ("latest", ">= 1", Version, None),
            ("1.0", "", Version, None),
        ] {
            assert_eq!(satisfies(version, bounds, syntax), expected, "{version} {bounds}");
        }
    }
}
