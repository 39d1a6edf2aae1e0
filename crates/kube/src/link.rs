//! The way to the API server.
//!
//! The configured way may lead through the very address that has to be moved. So when it fails, each
//! control-plane Node is tried directly, under the same certificate name.

use std::{
    cell::RefCell,
    net::SocketAddr,
    path::Path,
    sync::{Mutex, PoisonError},
    time::Duration,
};

use drover_actors::Desk;
use drover_core::Problem;
use drover_store::Write;
use futures_util::{FutureExt, future::select_ok};
use kube::{Client, Config, config::Kubeconfig};
use tokio::sync::watch;

use crate::retry::Fault;

pub(crate) const CONTROLLER: &str = "kubernetes";
const PATIENCE: Duration = Duration::from_secs(20);

/// One request, with a deadline.
pub(crate) async fn call<T>(request: impl Future<Output = kube::Result<T>>) -> Result<T, Fault> {
    within(PATIENCE, async { Ok(request.await?) }).await
}

pub(crate) async fn within<T>(
    limit: Duration,
    work: impl Future<Output = Result<T, Fault>>,
) -> Result<T, Fault> {
    let late = |_| Err(Fault::Unreachable(format!("no answer within {limit:?}")));
    tokio::time::timeout(limit, work).await.unwrap_or_else(late)
}

/// As [`call`], with `None` for what is not there.
pub(crate) async fn call_if_there<T>(
    request: impl Future<Output = kube::Result<T>>,
) -> Result<Option<T>, Fault> {
    call(async {
        match request.await {
            Err(kube::Error::Api(status)) if status.code == 404 => Ok(None),
            reply => reply.map(Some),
        }
    })
    .await
}

/// The credentials, and the way that last worked.
pub(crate) struct Routes {
    config: Config,
    detour: Mutex<Option<SocketAddr>>,
}

impl Routes {
    pub(crate) fn new(kubeconfig: Option<&Path>) -> Result<Self, Problem> {
        let config = match kubeconfig {
            Some(path) => Kubeconfig::read_from(path).and_then(Config::try_from).map_err(|error| {
                // The lines after the first quote the file, credentials and all.
                let cause = error.to_string().lines().next().unwrap_or_default().to_owned();
                Problem::new(
                    "kubeconfig",
                    format!("{} cannot be used: {cause}", path.display()),
                    "check it with `kubectl`",
                )
            }),
            None => Config::incluster().map_err(|error| {
                Problem::new(
                    "kubeconfig",
                    format!("this is no pod with a service account ({error})"),
                    "set `kubeconfig`, or pass `--kubeconfig`",
                )
            }),
        };
        let mut config = config?;
        (config.default_retry, config.connect_timeout) = (false, Some(Duration::from_secs(5)));
        let routes = Self { config, detour: Mutex::default() };
        kube::client::ConfigExt::rustls_client_config(&routes.config).map_err(|error| {
            Problem::new(
                "kubeconfig",
                format!("its certificates cannot be used: {error}"),
                "check it with `kubectl`",
            )
        })?;
        Ok(routes)
    }

    fn through(&self, detour: Option<SocketAddr>) -> Result<Client, Fault> {
        let mut config = self.config.clone();
        if let Some(url) = detour.and_then(|address| format!("https://{address}").parse().ok()) {
            let host = config.cluster_url.host().map(|host| host.trim_matches(['[', ']']).to_owned());
            (config.tls_server_name, config.cluster_url, config.proxy_url) =
                (config.tls_server_name.or(host), url, None);
        }
        Client::try_from(config)
            .map_err(|error| Fault::Failed(format!("the kubeconfig cannot be used: {error}")))
    }

    pub(crate) fn client(&self) -> Result<Client, Fault> {
        self.through(*self.detour.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

pub(crate) struct Link<'a> {
    routes: &'a Routes,
    pub(crate) current: watch::Sender<Client>,
    /// The API servers' own addresses, as last known.
    detours: RefCell<Vec<SocketAddr>>,
}

impl<'a> Link<'a> {
    /// With `recall`, it starts from the detours that an earlier process stored.
    pub(crate) async fn new(routes: &'a Routes, desk: &Desk, recall: bool) -> Result<Self, Fault> {
        let store = desk.store()?;
        let stored = store.states(CONTROLLER).await.map_err(drover_actors::Error::from)?;
        let detours =
            stored.iter().filter(|_| recall).find_map(|sealed| store.unseal(sealed).ok()).unwrap_or_default();
        Ok(Self { routes, current: watch::Sender::new(routes.client()?), detours: RefCell::new(detours) })
    }

    pub(crate) fn client(&self) -> Client {
        self.current.borrow().clone()
    }

    pub(crate) async fn learn(&self, desk: &Desk, detours: Vec<SocketAddr>) {
        if !detours.is_empty() && self.detours.replace(detours) != *self.detours.borrow() {
            // A store that fails is reported by the Lease, which depends on it.
            drop(self.save(desk).await);
        }
    }

    /// Stores the detours, which also shows that the store can be written.
    pub(crate) async fn save(&self, desk: &Desk) -> Result<(), drover_actors::Error> {
        let store = desk.store()?;
        let sealed = store.seal(&*self.detours.borrow())?;
        Ok(store
            .commit(vec![Write::State(CONTROLLER.to_owned(), "detours".to_owned(), Some(sealed))])
            .await?)
    }

    /// Changes to the way that answers first, on new connections. With no certificate to check, a
    /// Node's address could be anyone's, and gets no credentials.
    pub(crate) async fn reroute(&self, limit: Duration) {
        let detours =
            self.detours.borrow().clone().into_iter().filter(|_| !self.routes.config.accept_invalid_certs);
        let tries = [None].into_iter().chain(detours.map(Some)).map(|detour| {
            within(limit, async move {
                let client = self.routes.through(detour)?;
                let ready =
                    http::Request::get("/readyz").body(Vec::new()).map_err(|error| error.to_string())?;
                client.request_text(ready).await?;
                Ok((detour, client))
            })
            .boxed_local()
        });
        let Ok(((detour, client), _)) = select_ok(tries).await else { return };
        if std::mem::replace(&mut *self.routes.detour.lock().unwrap_or_else(PoisonError::into_inner), detour)
            != detour
        {
            let way = detour
                .map_or_else(|| self.routes.config.cluster_url.to_string(), |address| address.to_string());
            tracing::warn!("the API server is now reached at {way}");
        }
        self.current.send_replace(client);
    }
}
