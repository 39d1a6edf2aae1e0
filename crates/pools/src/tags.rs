//! The end of a member's address, which says from which template it was made.
//!
//! An address is in the machine's mark, for anyone to read. So a template that holds a secret is not known there by its
//! plain digest, which would let a reader test guesses, but by a tag that is keyed with the provider's token. The pool
//! remembers which digest each tag stands for, so that a new token rolls nothing.

use std::collections::BTreeMap;

use drover_core::{Address, Machines, Record, Resource, Spec, diff, text::unix_text};
use drover_plan::Catalog;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

const DIGITS: usize = 6;

/// Tells one template from another.
pub(crate) fn digest(kind: &str, spec: &Spec) -> String {
    let mut template = json!([kind, spec]);
    template.sort_all_objects();
    hex::encode(&Sha256::digest(Value::to_string(&template))[..DIGITS / 2])
}

/// The digests of a template with its user data saved on any system. The first has Unix line ends.
fn digests(template: Template<'_>) -> Vec<String> {
    let Template { catalog, provider, kind, spec } = template;
    let field = catalog.kind(provider, kind).and_then(|kind| kind.machines()).map(Machines::user_data_field);
    let Some((field, text)) = field.and_then(|field| Some((field, spec.get(field)?.as_str()?))) else {
        return vec![digest(kind, spec)];
    };
    let unix = unix_text(text);
    let windows = unix.replace('\n', "\r\n");
    let texts =
        [unix.clone(), format!("\u{feff}{unix}"), format!("\u{feff}{windows}"), windows, text.to_owned()];
    let with = |text: String| {
        let mut spec = spec.clone();
        spec.insert(field.to_owned(), text.into());
        digest(kind, &spec)
    };
    texts.map(with).into()
}

/// The tag that a member has.
pub(crate) fn tag_of(member: &Address) -> &str {
    member.member().and_then(|id| id.rsplit('-').next()).unwrap_or_default()
}

/// The digest that each tag in use stands for, where the two differ.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Tags(BTreeMap<String, String>);

/// One source's template.
#[derive(Clone, Copy)]
pub(crate) struct Template<'a> {
    pub(crate) catalog: &'a Catalog,
    pub(crate) provider: &'a str,
    pub(crate) kind: &'a str,
    pub(crate) spec: &'a Spec,
}

impl Template<'_> {
    /// Whether `machine` is as this template makes one, going by its fields and its mark. With `trusts_secrets`, that
    /// need not be so of the secrets that only another token can check.
    fn describes(self, member: &Address, machine: &Resource, trusts_secrets: bool) -> bool {
        let Self { catalog, provider, kind, spec } = self;
        let (Some(marker), Some(own), Some(mark)) =
            (catalog.marker(provider, kind), catalog.kind(provider, kind), &machine.mark)
        else {
            return false;
        };
        let mut record =
            Record::new(mark.stack().clone(), member.clone(), provider.to_owned(), kind.to_owned());
        let incomparable = marker.recall(&mut record, spec, machine);
        let ignored: Vec<String> =
            own.machines().map(|machines| machines.power_field().to_owned()).into_iter().collect();
        mark.tells_declaration()
            && (trusts_secrets || incomparable.is_empty())
            && diff(&**own, spec, &record.baseline, &ignored, machine).is_empty()
    }
}

/// How the members of one template are known.
#[derive(Debug, Clone)]
pub(crate) struct Tagging {
    /// The tag for a new member.
    pub(crate) tag: String,
    digests: Vec<String>,
    /// Its keyed tags, under this token and earlier ones.
    keyed: Vec<String>,
}

impl Tagging {
    /// Whether `member` was made from this template.
    pub(crate) fn covers(&self, member: &Address) -> bool {
        let tag = tag_of(member);
        self.tag == tag || self.digests.iter().chain(&self.keyed).any(|own| own == tag)
    }

    /// Takes the tag of a member that has no record for one of `template`'s, if its machine shows that it is. An
    /// earlier token may have keyed it, and a lost store remembered that.
    pub(crate) fn learn(
        &mut self,
        template: Template<'_>,
        member: &Address,
        machine: &Resource,
        trusts_secrets: bool,
    ) {
        if self.tag != self.digests[0]
            && !self.covers(member)
            && template.describes(member, machine, trusts_secrets)
        {
            self.keyed.push(tag_of(member).to_owned());
        }
    }
}

impl Tags {
    /// `has_secrets` is whether any went into fields that are not sensitive by themselves.
    pub(crate) fn tagging(&self, template: Template<'_>, has_secrets: bool) -> Tagging {
        let Template { catalog, provider, kind, spec } = template;
        let digests = digests(template);
        let schema = catalog.kind(provider, kind).map(|kind| kind.schema());
        let mut public = spec.clone();
        public.retain(|name, _| {
            !schema.and_then(|schema| schema.field(name)).is_some_and(|field| field.sensitive)
        });
        let is_sensitive = public.len() < spec.len();
        let signed =
            catalog.credentials(provider).and_then(|credentials| credentials.sign(&[&digests[0]], DIGITS));
        let tag = match &signed {
            Some(signed) if is_sensitive || has_secrets => signed.clone(),
            None if is_sensitive => self.numbered(kind, &public, &digests),
            _ => digests[0].clone(),
        };
        let earlier =
            self.0.iter().filter(|(_, digest)| digests.contains(digest)).map(|(tag, _)| tag.clone());
        Tagging { tag, keyed: earlier.chain(signed).collect(), digests }
    }

    /// With no token to key it, the tag is a digest of the template's `public` part, and of a number that tells
    /// templates apart which differ only in their secrets.
    fn numbered(&self, kind: &str, public: &Spec, digests: &[String]) -> String {
        let tags = (0_u32..).map(|number| digest(&format!("{kind} {number}"), public));
        let mut free = tags.filter(|tag| self.0.get(tag).is_none_or(|taken| digests.contains(taken)));
        free.next().unwrap_or_default()
    }

    /// Notes the tags of `tagging`.
    pub(crate) fn note(&mut self, tagging: &Tagging) {
        if tagging.tag != tagging.digests[0] {
            for tag in tagging.keyed.iter().chain([&tagging.tag]) {
                self.0.insert(tag.clone(), tagging.digests[0].clone());
            }
        }
    }

    /// Forgets the tags that are not `in_use`.
    pub(crate) fn retain(&mut self, in_use: impl Fn(&str) -> bool) {
        self.0.retain(|tag, _| in_use(tag));
    }
}
