//! Remembers which stacks come from a backup. Their records may lack what was made after it.

use drover_core::Stack;
use drover_store::{Store, StoreError, Write};

const CONTROLLER: &str = "restored";

/// Notes that `store` comes from a backup. Until a stack has been applied with all guests readable, it creates nothing
/// at a provider where some are not.
pub async fn note_restored(store: &Store) -> Result<(), StoreError> {
    let mut writes = Vec::new();
    for stack in store.snapshot().await?.serials.keys() {
        writes.push(Write::State(CONTROLLER.to_owned(), stack.clone(), Some(store.seal(stack)?)));
    }
    store.commit(writes).await
}

pub(crate) async fn is_restored(store: &Store, stack: &Stack) -> Result<bool, StoreError> {
    for sealed in store.states(CONTROLLER).await? {
        if store.unseal::<String>(&sealed)? == stack.as_str() {
            return Ok(true);
        }
    }
    Ok(false)
}

/// The write that notes that `stack`'s records have caught up.
pub(crate) fn caught_up(stack: &Stack) -> Write {
    Write::State(CONTROLLER.to_owned(), stack.to_string(), None)
}
