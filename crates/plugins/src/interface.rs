//! The two sorts of plugin. Each method is written once, for the trait, the client, the server and the supervised handle.

use std::sync::Arc;

use async_trait::async_trait;
use futures_util::future::BoxFuture;

use crate::{
    Failure, LoadedAnalyzer, LoadedProvider, Outcome,
    grpc::{self, Call, Remote, Reply},
    instance::Pace,
    wire::*,
};

/// What the host needs of either sort.
pub(crate) trait Role: Send + Sync + 'static {
    fn remote(remote: Remote) -> Arc<Self>;
    fn route(plugin: Arc<Self>, call: Call) -> Reply;
    fn info(&self) -> BoxFuture<'_, Result<PluginInfo, Failure>>;
    fn interrupt(&self) -> BoxFuture<'_, Result<Empty, Failure>>;
}

macro_rules! service {
    ($(#[$about:meta])* $service:ident, $loaded:ident { $($(#[$doc:meta])* $name:ident: $pace:ident fn $method:ident($in:ident) -> $out:ident;)* }) => {
        $(#[$about])*
        ///
        /// A method that is not implemented fails as [`Outcome::Unimplemented`], which the host takes as Pulumi does.
        #[async_trait]
        pub trait $service: Send + Sync + 'static {
            $(
                $(#[$doc])*
                async fn $method(&self, _request: $in) -> Result<$out, Failure> {
                    Err(Failure::new(Outcome::Unimplemented, concat!("it has no ", stringify!($name))))
                }
            )*
        }

        #[async_trait]
        impl $service for Remote {
            $(async fn $method(&self, request: $in) -> Result<$out, Failure> {
                self.call(concat!("/pulumirpc.", stringify!($service), "/", stringify!($name)), request).await
            })*
        }

        #[async_trait]
        impl $service for $loaded {
            $(async fn $method(&self, request: $in) -> Result<$out, Failure> {
                self.0.call(stringify!($name), Pace::$pace, |plugin| async move { plugin.$method(request).await }).await
            })*
        }

        impl Role for dyn $service {
            fn remote(remote: Remote) -> Arc<Self> {
                Arc::new(remote)
            }

            fn route(plugin: Arc<Self>, call: Call) -> Reply {
                match call.uri().path() {
                    $(concat!("/pulumirpc.", stringify!($service), "/", stringify!($name)) => grpc::answer(call, move |request| {
                        let plugin = plugin.clone();
                        async move { plugin.$method(request).await }
                    }),)*
                    _ => grpc::unimplemented(),
                }
            }

            fn info(&self) -> BoxFuture<'_, Result<PluginInfo, Failure>> {
                self.get_plugin_info(Empty {})
            }

            fn interrupt(&self) -> BoxFuture<'_, Result<Empty, Failure>> {
                self.cancel(Empty {})
            }
        }
    };
}

service! {
    /// A provider of resources.
    ResourceProvider, LoadedProvider {
        /// Says what it can do.
        Handshake: Quick fn handshake(ProviderHandshakeRequest) -> ProviderHandshakeResponse;
        /// Gives its version.
        GetPluginInfo: Quick fn get_plugin_info(Empty) -> PluginInfo;
        /// Gives its package's schema.
        GetSchema: Quick fn get_schema(GetSchemaRequest) -> GetSchemaResponse;
        /// Validates and completes its own settings.
        CheckConfig: Quick fn check_config(CheckRequest) -> CheckResponse;
        /// Takes its settings. The host calls this, and the two before, at each start.
        Configure: Quick fn configure(ConfigureRequest) -> ConfigureResponse;
        /// Validates and completes a resource's inputs.
        Check: Quick fn check(CheckRequest) -> CheckResponse;
        /// Says what new inputs would change.
        Diff: Quick fn diff(DiffRequest) -> DiffResponse;
        /// Makes a resource.
        Create: Slow fn create(CreateRequest) -> CreateResponse;
        /// Reads one.
        Read: Quick fn read(ReadRequest) -> ReadResponse;
        /// Changes one in place.
        Update: Slow fn update(UpdateRequest) -> UpdateResponse;
        /// Deletes one.
        Delete: Slow fn delete(DeleteRequest) -> Empty;
        /// Asks it to end what it is doing, if it can.
        Cancel: Quick fn cancel(Empty) -> Empty;
    }
}

service! {
    /// A policy pack.
    Analyzer, LoadedAnalyzer {
        /// Tells it where the host is.
        Handshake: Quick fn handshake(AnalyzerHandshakeRequest) -> Empty;
        /// Gives its version.
        GetPluginInfo: Quick fn get_plugin_info(Empty) -> PluginInfo;
        /// Tells it where it runs.
        ConfigureStack: Quick fn configure_stack(AnalyzerStackConfigureRequest) -> Empty;
        /// Lists its policies.
        GetAnalyzerInfo: Quick fn get_analyzer_info(Empty) -> AnalyzerInfo;
        /// Takes each policy's level and settings, which the host has merged.
        Configure: Quick fn configure(ConfigureAnalyzerRequest) -> Empty;
        /// Judges a resource.
        Analyze: Quick fn analyze(AnalyzeRequest) -> AnalyzeResponse;
        /// Judges a stack.
        AnalyzeStack: Quick fn analyze_stack(AnalyzeStackRequest) -> AnalyzeResponse;
        /// Mends a resource's inputs.
        Remediate: Quick fn remediate(AnalyzeRequest) -> RemediateResponse;
        /// Asks it to end what it is doing, if it can.
        Cancel: Quick fn cancel(Empty) -> Empty;
    }
}
