//! Disk sizes.

pub(crate) const MIB: u64 = 1 << 20;
pub(crate) const GIB: u64 = 1 << 30;

/// The bytes in `8G`, `1.5 GiB` or `512m`. Every unit is binary, as in Proxmox; `bare` is the unit of a plain number.
pub(crate) fn parse(text: &str, bare: u64) -> Option<u64> {
    let text = text.trim().to_ascii_uppercase();
    let (digits, unit) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    let unit = match unit.trim() {
        "" => bare,
        "K" | "KB" | "KIB" => 1 << 10,
        "M" | "MB" | "MIB" => MIB,
        "G" | "GB" | "GIB" => GIB,
        "T" | "TB" | "TIB" => 1 << 40,
        _ => return None,
    };
    let bytes = digits.parse::<f64>().ok()? * unit as f64;
    (bytes < 2f64.powi(53)).then_some(bytes.ceil() as u64)
}

/// `bytes` in the largest unit that divides it, as Proxmox prints it.
pub(crate) fn print(bytes: u64) -> String {
    let unit = [(40, "T"), (30, "G"), (20, "M"), (10, "K")]
        .into_iter()
        .find(|(shift, _)| bytes > 0 && bytes.is_multiple_of(1 << shift));
    unit.map_or_else(|| bytes.to_string(), |(shift, unit)| format!("{}{unit}", bytes >> shift))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_size_has_one_spelling() {
        for (typed, spelt) in [("8", "8G"), ("1024G", "1T"), ("1.5 GiB", "1536M"), ("512mb", "512M")] {
            assert_eq!(print(parse(typed, GIB).unwrap()), spelt);
        }
        for typed in ["", "G", "-1G", "+2G", "8X", "1e3", "99999999999T"] {
            assert_eq!(parse(typed, GIB), None, "{typed}");
        }
    }
}

#[cfg(test)]
mod fuzz {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn a_size_that_is_taken_has_a_spelling_that_means_the_same(text in r"[0-9.]{0,17} ?([kKMgT]i?[bB]?|.)?") {
            if let Some(bytes) = parse(&text, GIB) {
                prop_assert_eq!(parse(&print(bytes), 1), Some(bytes));
            }
        }
    }
}
