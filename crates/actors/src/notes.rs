//! Each stack's [`Notes`] in the store.

use drover_core::Stack;
use drover_plan::Notes;
use drover_store::{Store, StoreError, Write};

const CONTROLLER: &str = "notes";

/// Notes that `store` comes from a backup. Until a stack has been applied with all guests readable, it creates nothing
/// at a provider where some are not.
pub async fn note_restored(store: &Store) -> Result<(), StoreError> {
    let mut writes = Vec::new();
    for stack in store.snapshot().await?.serials.keys().filter_map(|name| name.parse().ok()) {
        let mut notes = load(store, &stack).await?;
        notes.is_restored = true;
        writes.push(save(store, &stack, &notes)?);
    }
    store.commit(writes).await
}

pub(crate) async fn load(store: &Store, stack: &Stack) -> Result<Notes, StoreError> {
    for sealed in store.states(CONTROLLER).await? {
        let (owner, notes): (Stack, Notes) = store.unseal(&sealed)?;
        if owner == *stack {
            return Ok(notes);
        }
    }
    Ok(Notes::default())
}

pub(crate) fn save(store: &Store, stack: &Stack, notes: &Notes) -> Result<Write, StoreError> {
    let sealed = if *notes == Notes::default() { None } else { Some(store.seal(&(stack, notes))?) };
    Ok(Write::State(CONTROLLER.to_owned(), stack.to_string(), sealed))
}
