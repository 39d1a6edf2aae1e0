//! The pools in the store.

use drover_actors::{Desk, Error};
use drover_core::{Spec, value::typed};
use drover_store::Write;

use crate::{spec::Pool, state::Entry};

const CONTROLLER: &str = "pools";

/// In the order of their IDs.
pub(crate) async fn load(desk: &Desk) -> Result<Vec<Entry>, Error> {
    let store = desk.store()?;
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

pub(crate) fn declared(spec: &Spec) -> Result<Pool, Error> {
    typed(spec).map_err(|error| Error::Invalid(error.message))
}
