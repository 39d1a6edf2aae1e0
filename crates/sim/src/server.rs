//! Serves a simulator over HTTP/1.1, with or without TLS.

use std::{io, net::SocketAddr, sync::Arc};

use http_body_util::{BodyExt, Full, Limited};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::pki_types::PrivatePkcs8KeyDer;
use sha2::{Digest, Sha256};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpListener,
    task::{JoinHandle, JoinSet},
};
use tokio_rustls::TlsAcceptor;

use crate::Simulator;

const LARGEST_BODY: usize = 512 << 10;

/// A simulator that is listening. It stops when this is dropped.
#[derive(Debug)]
pub struct Server {
    url: String,
    identity: Option<Identity>,
    task: JoinHandle<()>,
}

#[derive(Debug)]
struct Identity {
    authority: String,
    fingerprint: String,
}

impl Server {
    /// The API's base URL.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// With TLS, the certificate of the authority that it made for itself, in PEM.
    pub fn ca_pem(&self) -> Option<&str> {
        self.identity.as_ref().map(|identity| identity.authority.as_str())
    }

    /// With TLS, the SHA-256 fingerprint of its certificate.
    pub fn fingerprint(&self) -> Option<&str> {
        self.identity.as_ref().map(|identity| identity.fingerprint.as_str())
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl Simulator {
    /// Listens on `address`. With `tls` it makes an authority and a certificate, as a new cluster does.
    pub async fn listen(&self, address: SocketAddr, tls: bool) -> io::Result<Server> {
        let listener = TcpListener::bind(address).await?;
        let address = listener.local_addr()?;
        let (acceptor, identity) =
            tls.then(|| certify(address)).transpose().map_err(io::Error::other)?.unzip();
        let simulator = self.clone();
        let task = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            loop {
                let Ok((stream, _)) = listener.accept().await else {
                    tokio::time::sleep(std::time::Duration::from_millis(50)).await;
                    continue;
                };
                while connections.try_join_next().is_some() {}
                let (simulator, acceptor) = (simulator.clone(), acceptor.clone());
                connections.spawn(async move {
                    stream.set_nodelay(true)?;
                    match acceptor {
                        Some(acceptor) => converse(acceptor.accept(stream).await?, simulator).await,
                        None => converse(stream, simulator).await,
                    }
                });
            }
        });
        Ok(Server {
            url: format!("{}://{address}{}", if tls { "https" } else { "http" }, self.base),
            identity,
            task,
        })
    }
}

async fn converse(stream: impl AsyncRead + AsyncWrite + Unpin, simulator: Simulator) -> io::Result<()> {
    let service = service_fn(|request: http::Request<Incoming>| {
        let simulator = simulator.clone();
        async move {
            let (head, body) = request.into_parts();
            let body = Limited::new(body, LARGEST_BODY).collect().await.map_err(io::Error::other)?.to_bytes();
            // A task of its own, so that a request is carried out even if its sender dies meanwhile.
            let reply =
                tokio::spawn(async move { simulator.handle(http::Request::from_parts(head, body)).await })
                    .await?;
            reply.map(|reply| reply.map(Full::new)).ok_or_else(|| io::Error::other("the reply is lost"))
        }
    });
    http1::Builder::new().serve_connection(TokioIo::new(stream), service).await.map_err(io::Error::other)
}

fn certify(address: SocketAddr) -> Result<(TlsAcceptor, Identity), Box<dyn std::error::Error + Send + Sync>> {
    let mut authority = CertificateParams::default();
    authority.distinguished_name.push(DnType::CommonName, "drover-sim authority");
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;
    let key = KeyPair::generate()?;
    let leaf = CertificateParams::new(["localhost".to_owned(), address.ip().to_string()])?
        .signed_by(&key, &authority)?;
    let pairs: Vec<String> = Sha256::digest(leaf.der()).iter().map(|byte| format!("{byte:02X}")).collect();
    let config =
        rustls::ServerConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()))
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(
                vec![leaf.der().clone()],
                PrivatePkcs8KeyDer::from(key.serialize_der()).into(),
            )?;
    Ok((Arc::new(config).into(), Identity { authority: authority.pem(), fingerprint: pairs.join(":") }))
}
