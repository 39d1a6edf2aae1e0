//! The Lease that every cloud controller seeks, so that no two act at once.

use std::time::Duration;

use drover_actors::Desk;
use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::MicroTime,
    jiff::Timestamp,
};
use kube::{Api, Client, api::PostParams};
use tokio::time::{Instant, sleep, timeout_at};

use crate::{
    Shared,
    link::{Link, within},
    retry::{Backoff, Complaint, Fault},
};

const NAME: &str = "cloud-controller-manager";
/// How often a leader makes sure that it can still journal.
const STORE_CHECK: Duration = Duration::from_secs(30);

/// `<host>_<random>`.
pub(crate) fn identity() -> String {
    let host = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_else(|_| "drover".to_owned());
    format!("{}_{:032x}", host.trim(), fastrand::u128(..))
}

fn api(client: Client) -> Api<Lease> {
    Api::namespaced(client, "kube-system")
}

pub(crate) async fn resign(shared: &Shared) {
    let resign = async {
        let api = api(shared.routes.client()?);
        let mut lease = api.get(NAME).await?;
        if let Some(spec) =
            lease.spec.as_mut().filter(|spec| spec.holder_identity.as_ref() == Some(&shared.identity))
        {
            (spec.holder_identity, spec.lease_duration_seconds) = (Some(String::new()), Some(1));
            api.replace(NAME, &PostParams::default(), &lease).await?;
        }
        Ok(())
    };
    Complaint::default().note("giving the Lease up", &within(Duration::from_secs(3), resign).await);
}

pub(crate) struct Elector<'a> {
    link: &'a Link<'a>,
    desk: &'a Desk,
    identity: &'a str,
    duration: Duration,
    /// The record as it last changed, and when by our own clock. Its own times are another machine's.
    seen: Option<(LeaseSpec, Instant)>,
    store_check: Backoff,
    complaint: Complaint,
}

impl<'a> Elector<'a> {
    pub(crate) fn new(shared: &'a Shared, link: &'a Link<'a>, desk: &'a Desk) -> Self {
        let (duration, (seen, store_check, complaint)) =
            (shared.rules.config.lease_duration.0, Default::default());
        Self { link, desk, identity: &shared.identity, duration, seen, store_check, complaint }
    }

    /// Two seconds of the usual fifteen.
    fn retry(&self) -> Duration {
        self.duration * 2 / 15
    }

    /// Takes or renews the Lease, or says how long another still has it.
    async fn claim(&mut self) -> Result<Option<Duration>, Fault> {
        let api = api(self.link.client());
        let found = api.get_opt(NAME).await?;
        let mut lease = found.clone().unwrap_or_default();
        let spec = lease.spec.get_or_insert_default();
        let holder = spec.holder_identity.clone().unwrap_or_default();
        let (is_ours, now) = (holder == self.identity, Some(MicroTime(Timestamp::now())));
        if self.seen.as_ref().is_none_or(|(seen, _)| seen.holder_identity != spec.holder_identity)
            && !is_ours
            && !holder.is_empty()
        {
            tracing::info!(leader = holder, "standing by for the cluster's Lease");
        }
        self.seen.take_if(|(seen, _)| seen != spec);
        let (_, since) = self.seen.get_or_insert_with(|| (spec.clone(), Instant::now()));
        let term = Duration::from_secs(spec.lease_duration_seconds.unwrap_or(0).unsigned_abs().into());
        if let Some(left) = term.checked_sub(since.elapsed()).filter(|_| !is_ours && !holder.is_empty()) {
            return Ok(Some(left));
        }
        if !is_ours || self.store_check.is_due() {
            self.link
                .save(self.desk)
                .await
                .map_err(|error| format!("the store cannot be written: {error}"))?;
            self.store_check = Backoff::resting(STORE_CHECK);
        }
        if !is_ours {
            (spec.holder_identity, spec.acquire_time) = (Some(self.identity.to_owned()), now.clone());
            spec.lease_transitions =
                Some(spec.lease_transitions.unwrap_or(0).saturating_add(found.is_some().into()));
        }
        (spec.renew_time, spec.lease_duration_seconds) =
            (now, Some(self.duration.as_secs_f64().ceil() as i32));
        lease.metadata.name = Some(NAME.to_owned());
        match found {
            Some(_) => api.replace(NAME, &PostParams::default(), &lease).await?,
            None => api.create(&PostParams::default(), &lease).await?,
        };
        Ok(None)
    }

    /// Tries until there is an answer: the moment from which the Lease is ours, or how long it is another's.
    async fn settle(&mut self) -> Result<Instant, Duration> {
        loop {
            let (began, limit) = (Instant::now(), self.duration / 5);
            let claimed = within(limit, self.claim()).await;
            self.complaint.note("seeking the Lease", &claimed);
            match claimed {
                Ok(left) => return left.map_or(Ok(began), Err),
                Err(Fault::Unreachable(_)) => self.link.reroute(limit).await,
                Err(_) => {}
            }
            sleep(self.retry() / 4).await;
        }
    }

    pub(crate) async fn acquire(&mut self) -> Instant {
        loop {
            match self.settle().await {
                Ok(since) if !self.desk.is_draining() => return since,
                Ok(_) => std::future::pending().await,
                Err(left) => sleep(left.min(self.retry())).await,
            }
        }
    }

    /// Renews the Lease. It ends when that has not worked for two thirds of its time, well before another may take it.
    pub(crate) async fn hold(&mut self, mut renewed: Instant) {
        loop {
            sleep(self.retry()).await;
            match timeout_at(renewed + self.duration * 2 / 3, self.settle()).await {
                Ok(Ok(at)) => renewed = at,
                _ => return,
            }
        }
    }
}
