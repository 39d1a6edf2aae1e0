//! The pools in the store.

use drover_actors::{Desk, Error, Store};
use drover_core::{Spec, Stack, value::typed};
use drover_store::Write;

use crate::{
    spec::Pool,
    state::{Entry, Fate, State},
};

const CONTROLLER: &str = "pools";

/// In the order of their IDs.
pub(crate) async fn load(desk: &Desk) -> Result<Vec<Entry>, Error> {
    entries(&desk.store()?).await
}

async fn entries(store: &Store) -> Result<Vec<Entry>, Error> {
    Ok(store.states(CONTROLLER).await?.iter().map(|sealed| store.unseal(sealed)).collect::<Result<_, _>>()?)
}

pub(crate) async fn find(desk: &Desk, id: &str) -> Result<Option<Entry>, Error> {
    Ok(load(desk).await?.into_iter().find(|entry| entry.id() == id))
}

/// Stores `entry`, or with `keep` false drops it, in one commit with `writes`.
pub(crate) async fn save(
    desk: &Desk,
    entry: &Entry,
    keep: bool,
    mut writes: Vec<Write>,
) -> Result<(), Error> {
    let store = desk.store()?;
    writes.push(Write::State(
        CONTROLLER.to_owned(),
        entry.id(),
        keep.then(|| store.seal(entry)).transpose()?,
    ));
    Ok(store.commit(writes).await?)
}

/// Pauses every pool in a store that no engine is using, until its next apply. Returns their stacks.
#[doc(hidden)]
pub async fn pause_all(store: &Store) -> Result<Vec<Stack>, Error> {
    let mut pools = entries(store).await?;
    for entry in &mut pools {
        entry.spec.insert("paused".to_owned(), true.into());
        entry.fate = Fate::Keep;
        entry.state = State { tags: entry.state.tags.clone(), ..State::default() };
        store.commit(vec![Write::State(CONTROLLER.to_owned(), entry.id(), Some(store.seal(entry)?))]).await?;
    }
    // The records say so too, or the next plan would call the pause drift.
    for record in store.snapshot().await?.records.iter().filter(|record| record.kind == crate::KIND) {
        let mut record = record.clone();
        record.baseline.spec.insert("paused".to_owned(), true.into());
        store.commit(vec![Write::Record(record.into())]).await?;
    }
    Ok(pools.into_iter().map(|entry| entry.stack).collect())
}

pub(crate) fn declared(spec: &Spec) -> Result<Pool, Error> {
    typed(spec).map_err(|error| Error::Invalid(error.message))
}
