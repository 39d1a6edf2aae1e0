//! A provider's prices, which change so rarely that they are kept.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use drover_core::{Prices, ProviderError};
use tokio::time::Instant;

use crate::{provider::ProviderHandle, supervise::locked};

const LIFE: Duration = Duration::from_secs(6 * 3600);
const RETRY: Duration = Duration::from_secs(600);

#[derive(Default)]
pub(crate) struct Tariff {
    known: Mutex<Option<Arc<Prices>>>,
    /// Until when not to ask again, and how the last asking went. It is held while asking.
    asked: tokio::sync::Mutex<Option<(Instant, Result<(), ProviderError>)>>,
}

impl ProviderHandle {
    /// The prices that are at hand.
    pub(crate) fn known_prices(&self) -> Option<Arc<Prices>> {
        locked(&self.tariff.known).clone()
    }

    /// The prices, fetched if they are due. Old ones are better than none.
    pub(crate) async fn prices(&self) -> Result<Option<Arc<Prices>>, ProviderError> {
        let mut asked = self.tariff.asked.lock().await;
        if asked.as_ref().is_none_or(|(until, _)| *until <= Instant::now()) {
            let fetched = self.query(|| {
                let provider = self.provider.clone();
                async move { provider.prices().await }
            });
            let outcome = fetched.await.map(|prices| *locked(&self.tariff.known) = prices.map(Arc::new));
            *asked = Some((Instant::now() + if outcome.is_ok() { LIFE } else { RETRY }, outcome));
        }
        match (self.known_prices(), asked.clone()) {
            (None, Some((_, Err(error)))) => Err(error),
            (known, _) => Ok(known),
        }
    }
}
