//! The host alone: loading, cancelling and closing, and processes that never become plugins.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use drover_plugins::{
    Analyzer, Failure, Host, Logger, Outcome, PluginKind, Request, ResourceProvider, Source, Version,
    async_trait, wire::*,
};
use tokio::sync::Barrier;

use crate::support::{assert_has, eventually, install, is_running};

const ONE: Version = Version::new(1, 0, 0);

/// Its Cancel logs, waits for that of two others, and then does as its name says.
struct Stubborn(&'static str, Arc<Barrier>, Logger);

impl Stubborn {
    async fn stop(&self) -> Result<Empty, Failure> {
        self.2.log(LogRequest { severity: 1, message: "stopping".to_owned(), ..Default::default() });
        self.1.wait().await;
        if self.0 == "hangs" {
            std::future::pending().await
        } else {
            Err(Failure::failed(format!("{} will not", self.0)))
        }
    }
}

#[async_trait]
impl ResourceProvider for Stubborn {
    async fn cancel(&self, _: Empty) -> Result<Empty, Failure> {
        self.stop().await
    }
}

#[async_trait]
impl Analyzer for Stubborn {
    async fn cancel(&self, _: Empty) -> Result<Empty, Failure> {
        self.stop().await
    }
}

#[derive(Default)]
struct Plain(Mutex<u32>);

#[async_trait]
impl ResourceProvider for Plain {
    async fn create(&self, request: CreateRequest) -> Result<CreateResponse, Failure> {
        assert_ne!(request.name, "panic");
        Ok(CreateResponse { id: "one".to_owned(), properties: request.properties })
    }

    async fn cancel(&self, _: Empty) -> Result<Empty, Failure> {
        *self.0.lock().unwrap() += 1;
        Ok(Empty {})
    }
}

#[tokio::test]
async fn cancel_reaches_all_at_once_and_reports_every_error() {
    for over_grpc in [false, true] {
        let all = Arc::new(Barrier::new(3));
        let [a, b, c] = [(); 3].map(|()| all.clone());
        let host = Host::builder()
            .provider("fails", ONE, move |context| Ok(Arc::new(Stubborn("fails", a.clone(), context.logger))))
            .provider("hangs", ONE, move |context| Ok(Arc::new(Stubborn("hangs", b.clone(), context.logger))))
            .analyzer("pack", ONE, move |context| Ok(Arc::new(Stubborn("pack", c.clone(), context.logger))))
            .over_grpc(over_grpc)
            .build();
        let (providers, pack) = (
            ["fails", "hangs"].map(|name| host.provider(Request::named(name)).unwrap()),
            host.analyzer(Request::named("pack")).unwrap(),
        );
        tokio::try_join!(providers[0].start(), providers[1].start(), pack.start()).unwrap();
        let errors = format!("{:?}", host.cancel(Duration::from_secs(2)).await);
        ["fails will not", "pack will not", "no answer within 2s"]
            .iter()
            .for_each(|wanted| assert_has(&errors, wanted));
    }
}

#[tokio::test]
async fn one_provider_closes_alone_and_a_closed_host_loads_nothing() {
    for over_grpc in [false, true] {
        let plain = Arc::new(Plain::default());
        let own = plain.clone();
        let host =
            Host::builder().provider("plain", ONE, move |_| Ok(own.clone())).over_grpc(over_grpc).build();
        let [first, second] = [(); 2].map(|()| host.provider(Request::named("plain")).unwrap());
        tokio::try_join!(first.start(), second.start()).unwrap();
        first.close().await;
        assert_eq!(first.create(Default::default()).await.unwrap_err().outcome, Outcome::NotSent);
        let panicked = second.create(CreateRequest { name: "panic".to_owned(), ..Default::default() }).await;
        assert_eq!(panicked.unwrap_err().outcome, Outcome::Unknown);
        assert_eq!(second.create(Default::default()).await.unwrap().id, "one");

        tokio::join!(host.close(), host.close());
        host.close().await;
        assert_eq!(*plain.0.lock().unwrap(), 2);
        assert_has(second.create(Default::default()).await.unwrap_err(), "closed");
        assert_has(host.provider(Request::named("plain")).err().unwrap(), "closed");
    }
}

#[tokio::test]
async fn a_partial_failure_keeps_a_state_far_larger_than_a_usual_trailer() {
    struct Halfway;

    #[async_trait]
    impl ResourceProvider for Halfway {
        async fn create(
            &self,
            CreateRequest { properties, .. }: CreateRequest,
        ) -> Result<CreateResponse, Failure> {
            Err(Failure::partial(ErrorResourceInitFailed {
                id: "one".to_owned(),
                properties,
                ..Default::default()
            }))
        }
    }
    let host = Host::builder().provider("half", ONE, |_| Ok(Arc::new(Halfway))).over_grpc(true).build();
    let properties = Properties([("text".to_owned(), "x".repeat(200_000).into())].into_iter().collect());
    let failure = host
        .provider(Request::named("half"))
        .unwrap()
        .create(CreateRequest { properties: properties.clone(), ..Default::default() })
        .await;
    assert_eq!(failure.unwrap_err().partial.unwrap().properties, properties);
}

#[test]
fn plugins_are_resolved_without_being_run() {
    let home = tempfile::tempdir().unwrap();
    let (folder, bin) = (home.path().join("plugins"), home.path().join("bin"));
    for version in ["1.9.0", "1.10.0", "2.0.0-rc1", "3.0.0", "4.0.0-a.tmp123", "five"] {
        install(&folder.join(format!("resource-my-vault-v{version}/pulumi-resource-my-vault")), "exit 1");
    }
    install(&bin.join("pulumi-resource-my-vault"), "exit 1");
    std::fs::write(folder.join("resource-my-vault-v3.0.0.partial"), "").unwrap();
    std::fs::write(folder.join("resource-my-vault-v1.10.0/schema.json"), "{}").unwrap();
    let host = Host::builder().folder(&folder).search_path(vec![bin]).build();
    assert_eq!(host.available().len(), 4);

    let mut request = Request::named("my-vault");
    let found = host.resolve(PluginKind::Resource, &request).unwrap();
    assert_eq!(
        (found.schema().as_deref(), found.version, found.source),
        (Some("{}"), Some(Version::new(1, 10, 0)), Source::Folder)
    );
    request.version = Some(Version::new(1, 9, 0));
    assert_eq!(host.resolve(PluginKind::Resource, &request).unwrap().version, request.version);
    let missing = host.ensure([
        (PluginKind::Analyzer, &request),
        (PluginKind::Resource, &request),
        (PluginKind::Resource, &Request::named("my-valut")),
    ]);
    assert_eq!(missing.as_ref().unwrap_err().len(), 2);
    assert_has(&missing.unwrap_err()[1], "my-vault");
}

#[tokio::test]
async fn a_program_that_never_serves_fails_with_its_own_words_and_leaves_nothing() {
    let (home, host) = (tempfile::tempdir().unwrap(), Host::builder().build());
    let cases = [
        ("echo no such setting >&2; exit 3", "exit status: 3; it last printed: no such setting"),
        ("echo hello; wait", "it printed no port within 2s; it last printed: hello"),
        (r"printf '\377\0\033[2J 70000\n0\n'; wait", "it printed no port"),
        ("yes flood", "flood | flood"),
        ("yes | tr -d '\\n'", "it printed no port"),
    ];
    let tries = cases.iter().enumerate().map(async |(number, (script, wanted))| {
        let (path, mut request) = (home.path().join(format!("p{number}")), Request::named("odd"));
        install(&path, &format!("sleep 600 & echo $$ $! > \"$0.pids\"\n{script}"));
        (request.path, request.start_timeout) = (Some(path.clone()), Duration::from_secs(2));
        let failure = host.provider(request).unwrap().create(Default::default()).await.unwrap_err();
        assert_has(&failure, wanted);
        assert_eq!(failure.outcome, Outcome::NotSent);
        let pids = std::fs::read_to_string(path.with_extension("pids")).unwrap();
        eventually("its processes have gone", || (!pids.split_whitespace().any(is_running)).then_some(()));
    });
    futures_util::future::join_all(tries).await;
}
