//! Events about Nodes and Services.

use std::{cell::RefCell, collections::HashMap, time::Duration};

use futures_util::StreamExt;
use k8s_openapi::{
    api::core::v1::{Event, EventSource},
    apimachinery::pkg::apis::meta::v1::Time,
    jiff::Timestamp,
};
use kube::{Api, Resource, ResourceExt, api::PostParams};
use tokio::{sync::mpsc, time::Instant};

use crate::{
    cluster::Cluster,
    link::{Link, call},
    objects::{key, uid},
    retry::Complaint,
};

/// The same warning is not repeated sooner. Events expire after an hour.
const QUIET: Duration = Duration::from_secs(1200);
const LONGEST_MESSAGE: usize = 1000;

pub(crate) struct Recorder {
    queue: mpsc::Sender<Event>,
    /// When each warning was last given.
    warned: RefCell<HashMap<[String; 3], Instant>>,
}

impl Recorder {
    pub(crate) fn new() -> (Self, mpsc::Receiver<Event>) {
        let (queue, queued) = mpsc::channel(10_000);
        (Self { queue, warned: RefCell::default() }, queued)
    }
}

/// Posts what is recorded, for ever. An event that cannot be posted is only in the log.
pub(crate) async fn post(link: &Link<'_>, mut queued: mpsc::Receiver<Event>) {
    let post = async |event: Event| {
        let api = Api::namespaced(link.client(), event.metadata.namespace.as_deref().unwrap_or_default());
        call(api.create(&PostParams::default(), &event)).await
    };
    let mut complaint = Complaint::default();
    let posted =
        futures_util::stream::poll_fn(|context| queued.poll_recv(context)).map(post).buffer_unordered(2);
    let mut posted = std::pin::pin!(posted);
    while let Some(outcome) = posted.next().await {
        complaint.note("posting events", &outcome);
    }
}

impl Cluster<'_> {
    pub(crate) fn tell(&self, object: &impl Resource<DynamicType = ()>, reason: &str, message: &str) {
        let message = self.desk.scrub(message);
        tracing::info!(object = key(object), reason, "{message}");
        self.record(object, "Normal", reason, &message);
    }

    pub(crate) fn warn(
        &self,
        object: &impl Resource<DynamicType = ()>,
        reason: &str,
        message: impl ToString,
    ) {
        let (message, mut warned) = (self.desk.scrub(message), self.events.warned.borrow_mut());
        let warning = [uid(object), reason.to_owned(), message.clone()];
        if self.desk.is_draining() || warned.get(&warning).is_some_and(|given| given.elapsed() < QUIET) {
            return;
        }
        warned.retain(|_, given| given.elapsed() < QUIET);
        warned.insert(warning, Instant::now());
        tracing::warn!(object = key(object), reason, "{message}");
        self.record(object, "Warning", reason, &message);
    }

    fn record(&self, object: &impl Resource<DynamicType = ()>, sort: &str, reason: &str, message: &str) {
        let now = Some(Time(Timestamp::now()));
        let mut event = Event {
            involved_object: object.object_ref(&()),
            type_: Some(sort.to_owned()),
            reason: Some(reason.to_owned()),
            message: Some(message.chars().take(LONGEST_MESSAGE).collect()),
            source: Some(EventSource { component: Some("drover".to_owned()), host: None }),
            first_timestamp: now.clone(),
            last_timestamp: now,
            count: Some(1),
            ..Event::default()
        };
        // Those about a Node have to be in `default`.
        event.metadata.namespace = object.namespace().or(Some("default".to_owned()));
        event.metadata.generate_name = Some(format!("{}-", object.name_any()));
        drop(self.events.queue.try_send(event));
    }
}
