//! A watched copy of some objects.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    fmt::Debug,
    pin::pin,
    rc::Rc,
};

use futures_util::StreamExt;
use kube::{
    Api, Client, Resource,
    runtime::{WatchStreamExt, watcher},
};
use serde::de::DeserializeOwned;
use tokio::sync::watch;

use crate::{
    link::Link,
    objects::key,
    retry::{Complaint, Fault},
};

/// The most objects in one listing.
const MAX_OBJECTS: usize = 250_000;

pub(crate) struct Cache<K> {
    /// By `namespace/name`, or by name.
    objects: RefCell<BTreeMap<String, Rc<K>>>,
    loaded: Cell<bool>,
    /// Told of every change.
    changed: watch::Sender<()>,
}

fn version(object: &impl Resource) -> Option<u64> {
    object.meta().resource_version.as_ref()?.parse().ok()
}

impl<K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + Send + 'static> Cache<K> {
    pub(crate) fn new(changed: &watch::Sender<()>) -> Self {
        Self { objects: RefCell::default(), loaded: Cell::new(false), changed: changed.clone() }
    }

    pub(crate) fn is_loaded(&self) -> bool {
        self.loaded.get()
    }

    pub(crate) fn all(&self) -> Vec<Rc<K>> {
        self.objects.borrow().values().cloned().collect()
    }

    pub(crate) fn get(&self, key: &str) -> Option<Rc<K>> {
        self.objects.borrow().get(key).cloned()
    }

    /// Notes the reply to a write, so that nothing acts again on what it replaced.
    pub(crate) fn wrote(&self, object: K) -> Rc<K> {
        let object = Rc::new(object);
        if self.get(&key(&*object)).is_some_and(|old| old.meta().uid == object.meta().uid) {
            self.put(object.clone());
        }
        object
    }

    fn put(&self, object: Rc<K>) {
        let (mut objects, key) = (self.objects.borrow_mut(), key(&*object));
        if objects
            .get(&key)
            .and_then(|old| version(&**old))
            .zip(version(&*object))
            .is_none_or(|(old, new)| old < new)
        {
            objects.insert(key, object);
            self.changed.send_replace(());
        }
    }

    /// Keeps it current, for ever. It lists and then watches, since older etcds cannot stream a list.
    /// `trim` drops what is large and never read.
    pub(crate) async fn follow(
        &self,
        link: &Link<'_>,
        api: impl Fn(Client) -> Api<K>,
        config: watcher::Config,
        trim: fn(&mut K),
    ) {
        let (mut clients, mut complaint) = (link.current.subscribe(), Complaint::default());
        let what = format!("watching {}", K::plural(&()));
        loop {
            let client = clients.borrow_and_update().clone();
            let events = watcher(api(client), config.clone()).default_backoff().modify(|object| {
                object.meta_mut().managed_fields = None;
                trim(object);
            });
            let (mut events, mut listed) = (pin!(events.take_until(clients.changed())), BTreeMap::new());
            while let Some(event) = events.next().await {
                let event = event.map_err(|error| Fault::Failed(drover_http::root_cause(&error).to_string()));
                if let Ok(watcher::Event::InitApply(object)) = &event
                    && (listed.len() >= MAX_OBJECTS || listed.contains_key(&key(object)))
                {
                    let cause = "the listing does not end; check any proxy before the API server";
                    complaint.note::<()>(&what, &Err(Fault::Failed(cause.to_owned())));
                    tokio::time::sleep(std::time::Duration::from_secs(30)).await;
                    break;
                }
                if !matches!(event, Ok(watcher::Event::Init | watcher::Event::InitApply(_))) {
                    complaint.note(&what, &event);
                }
                match event {
                    Ok(watcher::Event::Init) => listed.clear(),
                    Ok(watcher::Event::InitApply(object)) => {
                        drop(listed.insert(key(&object), Rc::new(object)))
                    }
                    Ok(watcher::Event::InitDone) => {
                        self.objects.replace(std::mem::take(&mut listed));
                        self.loaded.set(true);
                        self.changed.send_replace(());
                    }
                    Ok(watcher::Event::Apply(object)) => self.put(Rc::new(object)),
                    Ok(watcher::Event::Delete(object)) => {
                        self.objects.borrow_mut().remove(&key(&object));
                        self.changed.send_replace(());
                    }
                    Err(_) => {}
                }
            }
        }
    }
}
