//! The pools in the store.

use drover_actors::{Desk, Error, Store};
use drover_core::Stack;
use drover_store::Write;

use crate::state::{Entry, Fate, State};

const CONTROLLER: &str = "pools";

/// In the order of their IDs, each on its own, so that one that cannot be read hides no other.
pub(crate) async fn load_each(store: &Store) -> Result<Vec<Result<Entry, Error>>, Error> {
    Ok(store.states(CONTROLLER).await?.iter().map(|sealed| Ok(store.unseal(sealed)?)).collect())
}

/// In the order of their IDs.
pub(crate) async fn load(desk: &Desk) -> Result<Vec<Entry>, Error> {
    load_each(&desk.store()?).await?.into_iter().collect()
}

/// A pool is known to be absent only if all the others can be read.
pub(crate) async fn find(desk: &Desk, id: &str) -> Result<Option<Entry>, Error> {
    let mut absence = Ok(None);
    for entry in load_each(&desk.store()?).await? {
        match entry {
            Ok(entry) if entry.id() == id => return Ok(Some(entry)),
            Ok(_) => {}
            Err(error) => absence = Err(error),
        }
    }
    absence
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
    let mut pools: Vec<Entry> = load_each(store).await?.into_iter().collect::<Result<_, _>>()?;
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
