//! The `[api]` settings, and the rules that keep the token off an open wire.

use std::{
    io::Read,
    net::{Ipv4Addr, SocketAddr},
    path::{Path, PathBuf},
    sync::Arc,
};

use drover_core::{Check, Problem, Secret, Verdict};
use rustls::{
    ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use schemars::JsonSchema;
use serde::Deserialize;

/// A shorter token can be guessed.
const STRONG_TOKEN: usize = 16;

/// The HTTP API and the web page over TCP.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ApiConfig {
    /// The address and port to listen on, such as `127.0.0.1:7700`. Without it there is only the local socket.
    pub listen: Option<String>,
    /// What callers must send as `Authorization: Bearer TOKEN`.
    pub token: Option<Secret>,
    /// The server's certificate chain, in PEM.
    pub cert_file: Option<PathBuf>,
    /// Its private key, in PEM.
    pub key_file: Option<PathBuf>,
    /// Listen beyond loopback with no TLS, as behind a proxy that has it.
    #[serde(default)]
    pub insecure: bool,
}

/// Settings for listening on TCP that have been checked.
#[derive(Debug, Clone)]
pub struct Tcp {
    pub(crate) address: SocketAddr,
    pub(crate) token: Secret,
    pub(crate) tls: Option<Arc<ServerConfig>>,
}

impl ApiConfig {
    /// Checks the settings and reads the certificate. `None` if there is nothing to listen on.
    pub fn check(&self) -> Result<Option<Tcp>, Problem> {
        let Some(listen) = self.listen.as_deref() else { return Ok(None) };
        let named = listen
            .strip_prefix("localhost:")
            .and_then(|port| Some((Ipv4Addr::LOCALHOST, port.parse().ok()?).into()));
        let address: SocketAddr = named.or(listen.parse().ok()).ok_or_else(|| {
            Problem::new(
                "listen",
                format!("`{listen}` is not an address and a port"),
                "write it like `127.0.0.1:7700`, `0.0.0.0:7700` or `[::1]:7700`",
            )
        })?;
        let token = self.token.as_ref().map(|token| token.expose().trim()).filter(|token| !token.is_empty());
        let token = token.ok_or_else(|| {
            Problem::new(
                "listen",
                "`listen` needs a `token`, on loopback too",
                "make one with `openssl rand -hex 32`",
            )
        })?;
        drover_http::credential("token", token)?;
        let tls = match (&self.cert_file, &self.key_file) {
            (Some(chain), Some(key)) => Some(Arc::new(tls(chain, key)?)),
            (None, None) if address.ip().is_loopback() || self.insecure => None,
            (None, None) => {
                let help =
                    "set `cert_file` and `key_file`; or, behind a proxy that has TLS, `insecure = true`";
                return Err(Problem::new(
                    "listen",
                    format!("{address} is beyond loopback, where the token needs TLS"),
                    help,
                ));
            }
            (chain, _) => {
                let given = if chain.is_some() { "cert_file" } else { "key_file" };
                return Err(Problem::new(given, "`cert_file` and `key_file` go together", "set both"));
            }
        };
        Ok(Some(Tcp { address, token: token.into(), tls }))
    }
}

impl Tcp {
    /// Whether `other` listens in the same way, so that it can take this one's place without a restart.
    #[doc(hidden)]
    pub fn listens_like(&self, other: &Self) -> bool {
        (self.address, self.tls.is_some()) == (other.address, other.tls.is_some())
    }

    /// Whether these settings are safe.
    #[doc(hidden)]
    pub fn diagnose(&self) -> Check {
        match (self.token.expose().len() < STRONG_TOKEN, &self.tls) {
            (true, _) => Check::new(
                "api",
                Verdict::Warning,
                "the token is short enough to guess; make one with `openssl rand -hex 32`",
            ),
            (_, None) if !self.address.ip().is_loopback() => Check::new(
                "api",
                Verdict::Warning,
                format!("{} has no TLS, so keep a proxy that has it in front", self.address),
            ),
            (_, tls) => Check::new(
                "api",
                Verdict::Ok,
                format!("{}, {}", self.address, if tls.is_some() { "with TLS" } else { "on loopback" }),
            ),
        }
    }
}

fn tls(chain: &Path, key: &Path) -> Result<ServerConfig, Problem> {
    let unusable = |setting: &str, path: &Path, cause: String| {
        Problem::new(setting, format!("cannot use `{}`: {cause}", path.display()), "give a file in PEM form")
    };
    let read = |setting: &str, path: &Path| {
        let mut pem = String::new();
        let read = std::fs::File::open(path).and_then(|file| file.take(4 << 20).read_to_string(&mut pem));
        read.map(|_| pem.trim_start_matches('\u{feff}').to_owned())
            .map_err(|error| unusable(setting, path, error.to_string()))
    };
    let certificates: Vec<_> =
        CertificateDer::pem_slice_iter(read("cert_file", chain)?.as_bytes()).flatten().collect();
    if certificates.is_empty() {
        return Err(unusable("cert_file", chain, "it holds no certificate".to_owned()));
    }
    let private = PrivateKeyDer::from_pem_slice(read("key_file", key)?.as_bytes());
    let private =
        private.map_err(|_| unusable("key_file", key, "it holds no unencrypted private key".to_owned()))?;
    ServerConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()))
        .with_safe_default_protocol_versions()
        .and_then(|builder| builder.with_no_client_auth().with_single_cert(certificates, private))
        .map_err(|error| {
            Problem::new(
                "key_file",
                format!("the key and the certificate cannot be used: {error}"),
                "check that they are a pair",
            )
        })
}
