//! A plugin's process, and all that it starts.
//!
//! Plugins do not end when their host does. So each runs in the process group of a small shell that
//! reads from a pipe of ours, and kills the whole group when that closes, however it comes to close.

use std::{
    collections::{BTreeMap, VecDeque},
    ffi::OsString,
    path::{Path, PathBuf},
    process::Stdio,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use serde_json::Value;
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader},
    process::Command,
    sync::{oneshot, watch},
    time::timeout,
};
use tokio_util::sync::{CancellationToken, DropGuard};
use tracing::Span;

use crate::{Failure, PluginKind, locate::is_executable, values::PROJECT};

const GUARD: &str = "trap '' INT TERM HUP; while read -r _; do kill -INT 0; done; kill -KILL 0";
/// From SIGINT to SIGKILL.
const GRACE: Duration = Duration::from_secs(5);
const KEPT_LINES: usize = 8;
const LONGEST_LINE: u64 = 500;
/// All that a plugin gets of our environment, besides `LC_…`. It has no business with other providers' tokens.
const INHERITED: [&str; 17] = [
    "PATH",
    "HOME",
    "USER",
    "LANG",
    "TZ",
    "TMPDIR",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "NO_PROXY",
    "http_proxy",
    "https_proxy",
    "no_proxy",
    "VIRTUAL_ENV",
    "PYTHONPATH",
    "NODE_PATH",
];

/// The program and the arguments that start what is at `path`, for a host at `address`.
fn command_line(kind: PluginKind, path: &Path, address: &str) -> Result<Vec<OsString>, String> {
    if !path.is_dir() {
        return if is_executable(path) {
            Ok(vec![path.into(), address.into()])
        } else {
            Err("it is no executable file".to_owned())
        };
    }
    let file = if kind == PluginKind::Analyzer { "PulumiPolicy.yaml" } else { "PulumiPlugin.yaml" };
    let text = std::fs::read_to_string(path.join(file))
        .map_err(|error| format!("its {file} cannot be read: {error}"))?;
    let about: Value = serde_saphyr::from_str(text.trim_start_matches('\u{feff}'))
        .map_err(|error| format!("its {file} is not YAML: {error}"))?;
    let runtime = &about["runtime"];
    let words = |words: &[&str]| words.iter().map(OsString::from).collect::<Vec<_>>();
    let (program, before) = match (runtime.as_str().or(runtime["name"].as_str()), kind) {
        (Some("python"), _) => {
            let named = runtime["options"]["virtualenv"].as_str();
            let own = named
                .into_iter()
                .chain(["venv", ".venv"])
                .map(|name| path.join(name).join("bin/python"))
                .find(|python| python.exists());
            let before = if kind == PluginKind::Analyzer {
                words(&["-B", "-u", "-m", "pulumi.policy"])
            } else {
                vec!["-B".into(), "-u".into(), path.into()]
            };
            (own.unwrap_or("python3".into()), before)
        }
        (Some("nodejs"), PluginKind::Analyzer) => {
            (PathBuf::from("node"), vec![path.join("node_modules/@pulumi/pulumi/cmd/run-policy-pack").into()])
        }
        (Some("nodejs"), _) => ("node".into(), vec![path.into()]),
        _ => {
            return Err(format!(
                "the `runtime` in its {file} is neither `python` nor `nodejs`; build it, and name the executable"
            ));
        }
    };
    let after = (kind == PluginKind::Analyzer).then(|| path.into());
    Ok([program.into()].into_iter().chain(before).chain([address.into()]).chain(after).collect())
}

fn command(
    kind: PluginKind,
    path: &Path,
    address: &str,
    env: &BTreeMap<String, String>,
) -> Result<Command, String> {
    let path = std::path::absolute(path).map_err(|error| error.to_string())?;
    let line = command_line(kind, &path, address)?;
    let mut command = Command::new(&line[0]);
    let inherited = std::env::vars_os().filter(|(name, _)| {
        name.to_str().is_some_and(|name| INHERITED.contains(&name) || name.starts_with("LC_"))
    });
    command
        .args(&line[1..])
        .env_clear()
        .envs(inherited)
        .envs([("PULUMI_SKIP_UPDATE_CHECK", "1"), ("CHECKPOINT_DISABLE", "1")]);
    for (name, value) in
        [("PROJECT", PROJECT), ("STACK", PROJECT), ("ORGANIZATION", "organization"), ("DRY_RUN", "false")]
    {
        command.env(format!("PULUMI_{name}"), value).env(format!("PULUMI_NODEJS_{name}"), value);
    }
    if kind == PluginKind::Analyzer && path.is_dir() {
        command.current_dir(&path);
    }
    command.envs(env).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    Ok(command)
}

/// Marks a wait for the plugin `name` to do `what`, until the span is dropped. The `drover` command reports long ones.
pub(crate) fn delay(name: &str, what: &str) -> Span {
    tracing::trace_span!(target: "delay", parent: None, "delay", reason = %format_args!("the plugin {name} to {what}"))
}

/// The last lines that it has printed.
#[derive(Clone, Default)]
struct Tail(Arc<Mutex<VecDeque<String>>>);

impl Tail {
    /// Reads `pipe` to its end, or the plugin would block on it. The first line that is a port goes to `port`.
    async fn drain(
        self,
        plugin: String,
        pipe: Option<impl AsyncRead + Unpin>,
        mut port: Option<oneshot::Sender<u16>>,
    ) {
        let (Some(mut pipe), mut bytes) = (pipe.map(BufReader::new), Vec::new()) else { return };
        let mut starting = port.is_some().then(|| delay(&plugin, "start"));
        while matches!((&mut pipe).take(LONGEST_LINE).read_until(b'\n', &mut bytes).await, Ok(1..)) {
            let line = String::from_utf8_lossy(&bytes).trim().to_owned();
            bytes.clear();
            if let Some((number, port)) =
                line.parse().ok().filter(|number| *number > 0).and_then(|number| Some((number, port.take()?)))
            {
                port.send(number).unwrap_or_default();
                starting.take();
            } else if !line.is_empty() {
                tracing::debug!(plugin, "{line}");
                let mut lines = self.0.lock().unwrap_or_else(PoisonError::into_inner);
                lines.push_back(line);
                if lines.len() > KEPT_LINES {
                    lines.pop_front();
                }
            }
            // A flood must not starve the other plugins, which share this thread.
            tokio::task::coop::consume_budget().await;
        }
    }

    fn quote(&self) -> String {
        let lines = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if lines.is_empty() {
            String::new()
        } else {
            format!("; it last printed: {}", Vec::from_iter(lines.iter().map(String::as_str)).join(" | "))
        }
    }
}

/// The group is killed when this is dropped.
pub(crate) struct Process {
    /// How it ended, once all of it has.
    end: watch::Receiver<Option<String>>,
    tail: Tail,
    stop: CancellationToken,
    kill: CancellationToken,
    _kill_on_drop: DropGuard,
}

impl Process {
    /// Starts it. Its port comes once it prints one.
    pub(crate) fn spawn(
        name: &str,
        kind: PluginKind,
        path: &Path,
        address: &str,
        env: &BTreeMap<String, String>,
    ) -> Result<(Self, oneshot::Receiver<u16>), Failure> {
        let mut command = command(kind, path, address, env).map_err(Failure::not_sent)?;
        let mut guard = Command::new("/bin/sh");
        guard
            .args(["-c", GUARD])
            .env_clear()
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        let mut guard =
            guard.spawn().map_err(|error| Failure::not_sent(format!("plugins need /bin/sh: {error}")))?;
        let (mut orders, program) =
            (guard.stdin.take(), command.as_std().get_program().to_string_lossy().into_owned());
        let child = command.process_group(guard.id().unwrap_or(0).cast_signed()).spawn();
        let mut child =
            child.map_err(|error| Failure::not_sent(format!("{program} cannot be run: {error}")))?;

        let (tail, (port, announced), (ended, end)) =
            (Tail::default(), oneshot::channel(), watch::channel(None));
        let out = tokio::spawn(tail.clone().drain(name.to_owned(), child.stdout.take(), Some(port)));
        let err = tokio::spawn(tail.clone().drain(name.to_owned(), child.stderr.take(), None));
        let (stop, kill) = (CancellationToken::new(), CancellationToken::new());
        let process = Self {
            end,
            tail,
            stop: stop.clone(),
            kill: kill.clone(),
            _kill_on_drop: kill.clone().drop_guard(),
        };
        tokio::spawn(async move {
            let ending = async {
                stop.cancelled().await;
                drop(
                    futures_util::future::OptionFuture::from(
                        orders.as_mut().map(|orders| orders.write_all(b"\n")),
                    )
                    .await,
                );
                tokio::time::sleep(GRACE).await;
            };
            tokio::select! {
                _ = child.wait() => {}
                _ = kill.run_until_cancelled(ending) => {}
            }
            drop(orders);
            drop(guard.wait().await);
            // It may have left the group.
            drop(child.start_kill());
            let status =
                child.wait().await.map_or_else(|error| error.to_string(), |status| status.to_string());
            let pipes = [out.abort_handle(), err.abort_handle()];
            drop(timeout(Duration::from_millis(500), futures_util::future::join(out, err)).await);
            pipes.iter().for_each(tokio::task::AbortHandle::abort);
            ended.send_replace(Some(status));
        });
        Ok((process, announced))
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.end.borrow().is_some() || self.kill.is_cancelled()
    }

    /// Waits for it to end, and says how it did.
    pub(crate) async fn ended(&self) -> String {
        let status = self.end.clone().wait_for(Option::is_some).await.ok().and_then(|status| status.clone());
        format!("it ended with {}{}", status.unwrap_or_default(), self.quote())
    }

    pub(crate) fn quote(&self) -> String {
        self.tail.quote()
    }

    /// Interrupts it, and kills it if need be. How it then ends says nothing.
    pub(crate) async fn stop(&self) {
        self.stop.cancel();
        self.ended().await;
    }

    pub(crate) async fn kill(&self) {
        self.kill.cancel();
        self.ended().await;
    }
}
