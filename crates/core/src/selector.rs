//! Label selectors, in the syntax that Kubernetes and Hetzner share.

use std::{collections::BTreeMap, str::FromStr};

/// Conditions on labels, all of which must hold: `role=web,env!=test,zone in (a,b),!old`.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Selector(Vec<Condition>);

#[derive(Debug, Clone, PartialEq, Eq)]
struct Condition {
    key: String,
    /// The values that count; any if `None`.
    values: Option<Vec<String>>,
    negated: bool,
}

impl Selector {
    /// Whether `labels` meet every condition.
    pub fn matches(&self, labels: &BTreeMap<String, String>) -> bool {
        self.0.iter().all(|Condition { key, values, negated }| {
            let has = labels
                .get(key)
                .is_some_and(|value| values.as_ref().is_none_or(|values| values.contains(value)));
            has != *negated
        })
    }
}

impl FromStr for Selector {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut inside = false;
        let terms = text.split(|c| {
            inside = (inside || c == '(') && c != ')';
            c == ',' && !inside
        });
        let conditions = terms.map(str::trim).filter(|term| !term.is_empty()).map(|term| {
            condition(term).ok_or_else(|| {
                format!("`{term}` is not a label condition; write `k=v`, `k!=v`, `k`, `!k`, `k in (a,b)` or `k notin (a,b)`")
            })
        });
        match conditions.collect::<Result<Vec<_>, _>>()? {
            // As `$A,$B` with neither variable set, which must not select everything.
            none if none.is_empty() && text.contains(',') => {
                Err(format!("`{text}` has no condition; write one such as `k=v`"))
            }
            conditions => Ok(Self(conditions)),
        }
    }
}

fn condition(term: &str) -> Option<Condition> {
    let (key, values, negated) = if let Some((head, list)) = term.split_once('(') {
        let (key, operator) = head.trim().split_once(char::is_whitespace)?;
        let negated = ["in", "notin"].iter().position(|known| *known == operator.trim())? == 1;
        (key, Some(list.strip_suffix(')')?.split(',').collect()), negated)
    } else if let Some((key, value)) = term.split_once("!=") {
        (key, Some(vec![value]), true)
    } else if let Some((key, value)) = term.split_once("==").or_else(|| term.split_once('=')) {
        (key, Some(vec![value]), false)
    } else {
        term.strip_prefix('!').map_or((term, None, false), |key| (key, None, true))
    };
    let word = |text: &str| {
        let text = text.trim();
        text.bytes().all(|c| c.is_ascii_alphanumeric() || b"-_./+".contains(&c)).then(|| text.to_owned())
    };
    let values = match values {
        Some(values) => Some(values.into_iter().map(word).collect::<Option<_>>()?),
        None => None,
    };
    Some(Condition { key: word(key).filter(|key| !key.is_empty())?, values, negated })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_of_condition_is_understood() {
        let labels = BTreeMap::from([("role".to_owned(), "web".to_owned())]);
        let matches = |text: &str| text.parse::<Selector>().unwrap().matches(&labels);
        for text in ["role=web", " role == web ", "role", "!env", "env!=x", "role in (db, web),env notin (a)"]
        {
            assert!(matches(text), "{text}");
        }
        for text in ["role=db", "env", "!role", "role!=web", "role notin (web)", "role,env"] {
            assert!(!matches(text), "{text}");
        }
    }

    #[test]
    fn nonsense_is_refused() {
        for text in ["=web", "role in (a", "role on (a)", "a b", "a=b=c", "!"] {
            assert!(text.parse::<Selector>().is_err(), "{text}");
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
        fn conditions_mean_the_same_however_they_are_spaced(
            terms in prop::collection::vec((0..7_usize, "[ab]|in|notin", "[xy]?", "[ \t]{0,2}"), 1..4),
            labels in prop::collection::btree_map("[ab]|in|notin", "[xyz]?", 0..4),
        ) {
            let spelt = terms.iter().map(|(form, key, value, s)| {
                let (has, is) = (labels.contains_key(key), labels.get(key) == Some(value));
                let is_in = is || labels.get(key).is_some_and(|own| own == "z");
                [
                    (format!("{s}{key}{s}"), has),
                    (format!("{s}!{s}{key}"), !has),
                    (format!("{key}{s}={s}{value}"), is),
                    (format!("{key}{s}=={s}{value}"), is),
                    (format!("{key}{s}!={s}{value}"), !is),
                    (format!("{key} {s}in{s}({s}{value},{s}z){s}"), is_in),
                    (format!("{key}\tnotin{s}(z{s},{value})"), !is_in),
                ][*form].clone()
            });
            let (texts, truths): (Vec<String>, Vec<bool>) = spelt.unzip();
            let selector: Selector = texts.join(",").parse().unwrap();
            prop_assert_eq!(selector.matches(&labels), !truths.contains(&false));
        }

        #[test]
        fn only_blank_text_selects_everything(text in r"([,()!= a]|in|.){0,6}") {
            prop_assert_eq!(text.parse() == Ok(Selector::default()), text.trim().is_empty());
        }
    }
}
