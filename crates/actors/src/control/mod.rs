//! Controllers: loops that decide by themselves what to write, and write through the executor.

mod desk;
mod errand;

use std::sync::Arc;

use actix::{Actor, AsyncContext, Context, Supervised, fut::wrap_future};
use drover_core::Provider;
use drover_plan::Catalog;
use futures_util::future::LocalBoxFuture;

pub use self::{desk::Desk, errand::Errand};
use crate::supervise::crashable;

/// The provider under which the kinds of all controllers appear.
pub const BUILT_IN: &str = "drover";

/// A loop that runs beside the engine's own, under the same supervision.
pub trait Controller: Send + Sync + 'static {
    /// Its actor's name.
    fn name(&self) -> &'static str;

    /// Hands it the engine's services. Called once, before anything else.
    fn attach(&self, desk: Desk);

    /// The kinds by which a manifest instructs it, given those of the configured providers.
    fn provider(&self, _catalog: &Catalog) -> Option<Arc<dyn Provider>> {
        None
    }

    /// Its work, in an engine that can write its store. After a panic it is called again.
    fn run(&self) -> LocalBoxFuture<'static, ()>;
}

pub(crate) struct Host(pub(crate) Arc<dyn Controller>);
crashable!(Host);

impl Actor for Host {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        context.spawn(wrap_future(self.0.run()));
    }
}

impl Supervised for Host {}
