//! The Node controller: initialises Nodes, keeps their addresses and shutdown taints, and deletes those
//! whose machines are gone. While every machine is in the inventory, it sends no request of its own to a provider.

mod freshness;
mod shape;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    rc::Rc,
    sync::{Arc, Weak},
    time::Duration,
};

use drover_core::{
    ErrorClass, Kind, Lookup,
    cloud::Locator,
    ownership::{Evidence, Sighting},
};
use futures_util::{FutureExt, StreamExt, future::LocalBoxFuture, stream::FuturesUnordered};
use k8s_openapi::api::core::v1::Node;
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, Preconditions},
};
use serde_json::Value;
use tokio::{sync::Semaphore, time::Instant};

use self::{freshness::Freshness, shape::UNINITIALISED};
use crate::{
    cluster::{Cluster, Part},
    directory::{Directory, Machine, Source, Whereabouts, evidence, is_successor},
    link::call_if_there,
    objects::{has_taint, is_ready, provider_id, uid},
    retry::{Backoff, Fault},
    rules::Place,
};

const WRITERS: usize = 16;
/// How long a Node that one provider has waits for the others to say that they have no such name too.
const GRACE: Duration = Duration::from_secs(5);

struct Memory {
    appeared: Instant,
    busy: bool,
    writes: Backoff,
    /// Paces the reads of a machine that is neither listed nor confirmed gone.
    reads: Backoff,
    /// Where its machine was seen. A reload, which may bring another token, ends this.
    home: Option<Weak<dyn Kind>>,
    /// The provider at which its machine was seen, and the ID of the credentials with which.
    credentials: Option<(String, String)>,
}

enum News {
    Wrote(String, Result<(), Fault>),
    Read(String),
    Listed(Place, Instant, usize),
}

struct Nodes<'a> {
    cluster: &'a Cluster<'a>,
    writers: &'a Semaphore,
    /// By UID.
    memory: HashMap<String, Memory>,
    freshness: Freshness,
    tasks: FuturesUnordered<LocalBoxFuture<'a, News>>,
}

pub(crate) async fn run(cluster: &Cluster<'_>) {
    let (writers, mut pulse, (memory, freshness, tasks)) =
        (Semaphore::new(WRITERS), cluster.pulse(), Default::default());
    let mut nodes = Nodes { cluster, writers: &writers, memory, freshness, tasks };
    loop {
        nodes.pass(&Directory::read(cluster).await);
        let mut next = std::pin::pin!(pulse.next());
        loop {
            tokio::select! {
                () = &mut next => break,
                Some(news) = nodes.tasks.next() => nodes.hear(news),
            }
        }
    }
}

impl Nodes<'_> {
    fn hear(&mut self, news: News) {
        match news {
            News::Listed(place, began, machines) => self.freshness.end(place, began, machines),
            News::Wrote(uid, outcome) => self.memory.get_mut(&uid).into_iter().for_each(|memory| {
                memory.busy = false;
                memory.writes.note(&outcome, Duration::ZERO);
            }),
            News::Read(uid) => self.memory.get_mut(&uid).into_iter().for_each(|memory| {
                memory.busy = false;
                memory.reads.fail(5, 600);
            }),
        }
    }

    fn pass(&mut self, directory: &Directory) {
        let (cluster, nodes) = (self.cluster, self.cluster.nodes.all());
        let located: Vec<_> = nodes.iter().map(|node| (node, directory.locate(node))).collect();
        for place in ailing(&located) {
            cluster.desk.hasten(&place.provider, &place.kind);
        }
        let (accounts, mut earlier) = (evidence(&located), std::mem::take(&mut self.memory));
        for (node, whereabouts) in located {
            let mut memory = earlier.remove(&uid(&**node)).unwrap_or_else(Memory::new);
            match whereabouts {
                _ if memory.busy || !memory.writes.is_due() => {}
                Whereabouts::Unnamed if has_taint(node, UNINITIALISED) => {
                    self.name(node, &mut memory, directory)
                }
                Whereabouts::Unnamed | Whereabouts::Foreign => {}
                Whereabouts::Found(machine) => self.tend(node, &mut memory, &machine),
                Whereabouts::Missing(claims) => match shape::main(node, None) {
                    Some(patch) => self.write(node, &mut memory, None, Some(patch)),
                    None => self.seek(node, &mut memory, claims, &accounts),
                },
            }
            self.memory.insert(uid(&**node), memory);
        }
        for place in self.freshness.begin() {
            let listing = async move {
                let began = Instant::now();
                cluster.desk.refresh(&place.provider, &place.kind).await;
                let machines = cluster.listing(&place).await.map_or(0, |listing| listing.resources().count());
                News::Listed(place, began, machines)
            };
            self.tasks.push(listing.boxed_local());
        }
    }

    /// Finds the machine of a Node that has no provider ID yet.
    fn name(&mut self, node: &Rc<Node>, memory: &mut Memory, directory: &Directory) {
        let awaited: Vec<&Place> = directory
            .0
            .iter()
            .filter(|source| !self.freshness.covers(source, memory.appeared))
            .map(|source| &source.place)
            .collect();
        if !awaited.is_empty() && memory.appeared.elapsed() < GRACE {
            return;
        }
        let cause = match &directory.candidates(node)[..] {
            [only] if !awaited.contains(&&only.source.place) => return self.tend(node, memory, only),
            _ if !awaited.is_empty() => return,
            [] => match directory.0.iter().find_map(|source| source.listing.as_ref().err()) {
                Some(fault) => format!("its machine is not known yet: {fault}"),
                None => "no provider has a machine with its name or system UUID".to_owned(),
            },
            several => {
                let ids: Vec<&str> =
                    several.iter().map(|machine| machine.instance.provider_id.as_str()).collect();
                format!(
                    "it could be any of {}; rename one, or give the kubelet `--provider-id`",
                    ids.join(" and ")
                )
            }
        };
        self.cluster.warn(&**node, "InitializationFailed", cause);
    }

    fn tend(&mut self, node: &Rc<Node>, memory: &mut Memory, machine: &Machine<'_>) {
        let source = machine.source;
        memory.home = Some(Arc::downgrade(&source.kind));
        memory.credentials = source.credentials.clone().map(|id| (source.place.provider.clone(), id));
        memory.reads = Backoff::default();
        match shape::status(
            node,
            &machine.resource.name,
            &machine.instance,
            self.cluster.rules.config.strict_node_ip,
        ) {
            Ok(status) => self.write(node, memory, status, shape::main(node, Some(&machine.instance))),
            Err(cause) => {
                self.cluster.warn(&**node, "InvalidNodeIP", cause);
                let machine = Some(&machine.instance).filter(|_| !has_taint(node, UNINITIALISED));
                self.write(node, memory, None, shape::main(node, machine));
            }
        }
    }

    /// Its addresses come first, so that nothing is scheduled on a Node that has none.
    fn write(&mut self, node: &Rc<Node>, memory: &mut Memory, status: Option<Value>, main: Option<Value>) {
        if status.is_none() && main.is_none() {
            return;
        }
        let (cluster, writers, node) = (self.cluster, self.writers, node.clone());
        let write = async move {
            let _turn = writers.acquire().await;
            let mut latest = Ok(node.clone());
            for (part, patch) in [(Part::Status, status), (Part::Main, main)] {
                if let (Ok(node), Some(patch)) = (&latest, patch) {
                    latest = cluster.patch_node(node, part, patch).await;
                }
            }
            match &latest {
                Ok(now) if has_taint(&node, UNINITIALISED) && !has_taint(now, UNINITIALISED) => {
                    cluster.tell(
                        &*node,
                        "Synced",
                        &format!("it is {}", provider_id(now).unwrap_or_default()),
                    );
                }
                Err(Fault::Failed(cause)) => cluster.warn(&*node, "UpdateFailed", cause),
                _ => {}
            }
            News::Wrote(uid(&*node), latest.map(drop))
        };
        memory.busy = true;
        self.tasks.push(write.boxed_local());
    }

    /// Asks by ID about a machine that is not listed. A listing that fails, or calls it busy, is no reason to ask.
    fn seek(
        &mut self,
        node: &Rc<Node>,
        memory: &mut Memory,
        mut claims: Vec<(&Source, Locator)>,
        accounts: &BTreeMap<String, Evidence>,
    ) {
        if is_ready(node) && !has_taint(node, UNINITIALISED) {
            return;
        }
        let is_home = |source: &Source| {
            memory.home.as_ref().is_some_and(|home| home.ptr_eq(&Arc::downgrade(&source.kind)))
        };
        let has_home = claims.iter().any(|(source, _)| is_home(source));
        claims.retain(|(source, _)| !has_home || is_home(source));
        let is_unsettled = |(source, locator): &(&Source, Locator)| match (&source.listing, locator) {
            (Ok(listing), Locator::Id(id)) => {
                listing.unreadable().any(|(own, error)| own == id && error.class == ErrorClass::Busy)
            }
            (listing, _) => listing.is_err(),
        };
        if claims.iter().any(is_unsettled) {
            return memory.reads = Backoff::default();
        }
        let awaited = claims
            .iter()
            .filter(|(source, _)| !has_home && !self.freshness.covers(source, memory.appeared))
            .count();
        if awaited > 0 || !memory.reads.is_due() {
            return;
        }
        let is_suspect = |source: &&Source| {
            let provider = &source.place.provider;
            let mut evidence = accounts.get(provider).copied().unwrap_or_default();
            match &memory.credentials {
                _ if has_home => evidence.extend([Sighting::Present]),
                Some((home, id)) if home == provider && source.credentials.as_ref() != Some(id) => {
                    evidence.extend([Sighting::Misplaced]);
                }
                _ => {}
            }
            evidence.is_suspect()
        };
        if let Some(source) = claims.iter().map(|(source, _)| *source).find(is_suspect) {
            let provider = &source.place.provider;
            let cause = format!(
                "`{provider}` has none of this cluster's machines, as with a token for another project; check it, or delete the Node"
            );
            return self.cluster.warn(&**node, "MachineNotFound", cause);
        }
        let by_id = claims.into_iter().map(|(source, locator)| match locator {
            Locator::Id(id) => Some((source.place.clone(), source.kind.clone(), id)),
            Locator::Uuid(_) => None,
        });
        let Some(claims) = by_id.collect() else {
            let cause = "no machine is listed with its UUID, and only an ID can be confirmed gone; delete the Node if it is";
            return self.cluster.warn(&**node, "MachineNotFound", cause);
        };
        memory.busy = true;
        self.tasks.push(confirm(self.cluster, node.clone(), claims).boxed_local());
    }
}

impl Memory {
    fn new() -> Self {
        let (writes, reads) = Default::default();
        Self { appeared: Instant::now(), busy: false, writes, reads, home: None, credentials: None }
    }
}

/// Where the unready Nodes' machines are, which may be about to stop or go.
fn ailing<'a>(located: &[(&Rc<Node>, Whereabouts<'a>)]) -> BTreeSet<&'a Place> {
    let places = located.iter().filter_map(|(node, whereabouts)| match whereabouts {
        Whereabouts::Found(machine) if !is_ready(node) => Some(&machine.source.place),
        _ => None,
    });
    places.collect()
}

/// Deletes `node` if every provider that could have its machine says that it is gone, and it is still as it was seen.
async fn confirm(cluster: &Cluster<'_>, node: Rc<Node>, claims: Vec<(Place, Arc<dyn Kind>, String)>) -> News {
    let (named, read) = (provider_id(&node).unwrap_or_default(), News::Read(uid(&*node)));
    for (place, kind, id) in claims {
        match cluster.desk.read(&place.provider, &place.kind, &id).await {
            Lookup::Gone => {}
            Lookup::Present(machine) if is_successor(&*kind, &node, &machine) => {}
            Lookup::Present(_) => return read,
            Lookup::Unknown(error) => {
                if error.class != drover_core::ErrorClass::Busy {
                    cluster.warn(
                        &*node,
                        "MachineNotFound",
                        format!("{named} is neither listed nor confirmed gone: {error}"),
                    );
                }
                return read;
            }
        }
    }
    if is_ready(&node) {
        cluster.warn(
            &*node,
            "MachineNotFound",
            format!("there is no machine {named}; correct the kubelet's `--provider-id`"),
        );
        return read;
    }
    let preconditions = Preconditions { uid: node.uid(), resource_version: node.resource_version() };
    let params = DeleteParams::default().preconditions(preconditions);
    match call_if_there(Api::<Node>::all(cluster.link.client()).delete(&node.name_any(), &params)).await {
        Ok(_) => cluster.tell(&*node, "DeletingNode", &format!("its machine {named} is gone")),
        Err(Fault::Stale) => return News::Wrote(uid(&*node), Err(Fault::Stale)),
        Err(fault) => cluster.warn(&*node, "DeletingNodeFailed", fault),
    }
    read
}
