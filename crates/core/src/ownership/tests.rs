use schemars::JsonSchema;
use serde_json::json;

use super::*;
use crate::{Baseline, Lookup, Origin, Record, Resource, Schema, value::untyped};

#[derive(JsonSchema)]
#[expect(dead_code, reason = "it exists for its schema")]
struct Guest {
    name: String,
    #[schemars(extend("x-change" = "birth"))]
    template: Option<u32>,
    #[schemars(extend("x-change" = "birth", "x-sensitive" = true))]
    password: Option<String>,
}

#[derive(JsonSchema)]
struct Outputs {}

fn token(text: &str) -> Credentials {
    Credentials::token(&["https://pve"], text)
}

fn with_marker<T>(credentials: &Credentials, work: impl FnOnce(Marker<'_>) -> T) -> T {
    let schema = Schema::new::<Guest, Outputs>("guest");
    work(Marker { schema: &schema, name_field: "name", version: 2, credentials: Some(credentials) })
}

fn blank() -> Record {
    Record::new("shop".parse().unwrap(), "db".parse().unwrap(), "office".to_owned(), "guest".to_owned())
}

/// A guest with the ID 100 whose create has ended, and its record.
fn made(seed: u64, credentials: &Credentials) -> (Record, Resource) {
    with_marker(credentials, |marker| {
        let mut record = blank();
        record.baseline =
            Baseline::born(untyped(json!({"name": "db", "template": 9000, "password": "hunter2"})));
        marker.conceive(&mut record, seed);
        let mut guest = Resource::new("100", "db", "running");
        guest.fingerprint = "uuid".to_owned();
        guest.mark = Some(marker.at_create(&record).for_id("100"));
        record.bind(&guest);
        record.note_seen_with(Some(credentials));
        guest.mark = Some(marker.wanted(&record, false, &guest, &[]));
        (record, guest)
    })
}

fn copy(original: &Resource, id: &str, name: &str) -> Resource {
    let mut copy = original.clone();
    copy.id = id.to_owned();
    copy.name = name.to_owned();
    copy.fingerprint = "another uuid".to_owned();
    copy
}

fn owner(record: &Record, lookup: Option<&Lookup>, marked: &[&Resource]) -> String {
    let case = Case { record, is_stored: record.id.is_some(), lookup, marked, granted: &[] };
    match judge(case).owner {
        Owner::Found(resource, claim) => format!("{} {claim:?}", resource.id),
        Owner::Doubtful(resource) => format!("{} doubtful", resource.id),
        Owner::Ambiguous(several) => format!("one of {}", several.len()),
        other => format!("{other:?}"),
    }
}

#[test]
fn a_copy_under_another_id_is_nobodys_with_or_without_a_record() {
    let (record, original) = made(1, &token("a"));
    let clone = copy(&original, "300", "db");
    assert_eq!(owner(&blank(), None, &[&original, &clone]), "100 Marked");
    assert_eq!(owner(&blank(), None, &[&clone]), "Nothing");
    assert_eq!(owner(&record, Some(&Lookup::Gone), &[&clone]), "Nothing");
}

#[test]
fn a_copy_that_gets_the_id_of_its_original_is_still_a_copy() {
    let (record, original) = made(1, &token("a"));
    let mut heir = copy(&original, "100", "archive");
    assert_eq!(owner(&record, Some(&Lookup::Present(heir.clone())), &[&heir]), "Nothing");
    heir.fingerprint_is_editable = true;
    assert_eq!(owner(&blank(), None, &[&heir]), "100 doubtful");
}

#[test]
fn a_restore_in_place_stays_ours_though_its_fingerprint_changes() {
    let (record, original) = made(1, &token("a"));
    let restored = copy(&original, "100", "db");
    assert_eq!(owner(&record, Some(&Lookup::Present(restored.clone())), &[&restored]), "100 Recorded");
    assert_eq!(owner(&blank(), None, &[&restored]), "100 doubtful");
}

#[test]
fn a_successor_with_the_same_id_is_not_the_recorded_resource() {
    // Their fingerprints are the same, as those of two containers with declared MAC addresses are.
    let (record, _) = made(1, &token("a"));
    let (_, successor) = made(2, &token("a"));
    assert_eq!(owner(&record, Some(&Lookup::Present(successor.clone())), &[&successor]), "100 Marked");
}

#[test]
fn a_mark_reads_back_from_its_values() {
    let mark = made(1, &token("a")).1.mark.unwrap();
    let values = mark.values();
    let read = Mark::from_values(|key| Some(values.iter().find(|(own, _)| *own == key)?.1));
    assert_eq!(read.as_ref(), Some(&mark));
    assert!(values.iter().all(|(key, value)| Mark::KEYS.contains(key) && crate::text::is_label(value)));
}

/// The fields that a store with no record takes to be as `spec` declares them, and those that it cannot compare.
fn recalled(
    guest: &Resource,
    credentials: &Credentials,
    spec: serde_json::Value,
) -> (Vec<String>, Vec<String>) {
    let (mut record, spec) = (blank(), untyped(spec));
    assert_eq!(record.baseline.origin, Origin::Recovered);
    let incomparable = with_marker(credentials, |marker| marker.recall(&mut record, &spec, guest));
    let same = spec.iter().filter(|(field, value)| record.baseline.spec.get(*field) == Some(value));
    (same.map(|(field, _)| field.clone()).collect(), incomparable)
}

#[test]
fn a_mark_tells_which_fields_were_edited_since_the_create() {
    let guest = made(1, &token("a")).1;
    assert_eq!(
        recalled(&guest, &token("a"), json!({"template": 9000, "password": "hunter2"})).0,
        ["password", "template"]
    );
    assert_eq!(
        recalled(&guest, &token("a"), json!({"template": 9002, "password": "hunter2"})).0,
        ["password"]
    );
    assert_eq!(
        recalled(&guest, &token("a"), json!({"template": 9000, "password": "hunter3"})).0,
        ["template"]
    );
}

#[test]
fn without_the_token_a_right_guess_at_a_secret_looks_like_a_wrong_one() {
    let login = Credentials::login(&["https://pve", "root@pam"]);
    for (writer, reader) in [(token("a"), token("b")), (token("a"), login.clone()), (login.clone(), login)] {
        let guest = made(1, &writer).1;
        let [right, wrong] =
            ["hunter2", "hunter3"].map(|guess| recalled(&guest, &reader, json!({"password": guess})));
        assert_eq!(right, wrong);
        assert!(right.0.is_empty());
    }
}

#[test]
fn one_missing_resource_is_suspect_only_under_other_credentials() {
    let record = made(1, &token("a")).0;
    let is_suspect = |count: usize, has_successor: bool, credentials: &str| {
        let mut evidence = Evidence::default();
        for _ in 0..count {
            evidence.extend(record.sighting(&Lookup::Gone, has_successor, Some(&token(credentials))));
        }
        evidence.is_suspect()
    };
    assert!(is_suspect(1, false, "b") && is_suspect(1, true, "b") && is_suspect(3, false, "a"));
    assert!(!is_suspect(2, false, "a") && !is_suspect(3, true, "a"));
}
