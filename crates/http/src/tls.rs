//! Which server certificates to believe.

use std::{
    fs::File,
    io::Read,
    path::{Path, PathBuf},
    sync::Arc,
};

use drover_core::Problem;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, OtherError, RootCertStore, SignatureScheme,
    client::{
        WebPkiServerVerifier,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    },
    crypto::{self, CryptoProvider},
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
};
use schemars::JsonSchema;
use serde::Deserialize;
use sha2::{Digest, Sha256};

/// Which server certificates to believe. With nothing set, those of the system's authorities.
#[derive(Debug, Clone, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Trust {
    /// A PEM file, or a folder of them. Only its certificates, and those that they signed, are believed.
    pub ca_file: Option<PathBuf>,
    /// SHA-256 fingerprints in hex, with or without colons. Only these certificates are believed.
    #[serde(default)]
    pub fingerprints: Vec<String>,
    /// Believe any certificate. Whoever sits on the path can then read the credentials.
    #[serde(default)]
    pub insecure: bool,
    /// The name that the server's certificate must have, if that is not the one in `endpoint`.
    pub tls_server_name: Option<String>,
    /// A PEM file with the certificate to show, for a server that asks for one.
    pub cert_file: Option<PathBuf>,
    /// A PEM file with that certificate's key.
    pub key_file: Option<PathBuf>,
}

#[derive(Debug)]
enum Policy {
    System,
    Authorities(Vec<CertificateDer<'static>>),
    Pins(Vec<Vec<u8>>),
    Anyone,
}

impl Trust {
    fn policy(&self) -> Result<Policy, Problem> {
        match (&self.ca_file, self.fingerprints.as_slice(), self.insecure) {
            (None, [], false) => Ok(Policy::System),
            (None, [], true) => Ok(Policy::Anyone),
            (Some(path), [], false) => certificates(path).map(Policy::Authorities).map_err(|cause| {
                let help = "give the authority's certificate in PEM form (`-----BEGIN CERTIFICATE-----`)";
                Problem::new("ca_file", format!("cannot use `{}`: {cause}", path.display()), help)
            }),
            (None, pins, false) => {
                pins.iter().map(|text| pin(text)).collect::<Result<_, _>>().map(Policy::Pins)
            }
            _ => {
                let key = if self.insecure { "insecure" } else { "fingerprints" };
                Err(Problem::new(
                    key,
                    "`ca_file`, `fingerprints` and `insecure` exclude each other",
                    "keep one",
                ))
            }
        }
    }

    /// The TLS settings of a client that believes these certificates.
    #[doc(hidden)]
    pub fn client_config(&self) -> Result<ClientConfig, Problem> {
        let provider = Arc::new(crypto::aws_lc_rs::default_provider());
        let name = self.tls_server_name.clone().map(ServerName::try_from).transpose();
        let name = name.map_err(|_| {
            Problem::new(
                "tls_server_name",
                "`tls_server_name` is not a host name",
                "write it like `server.global.nomad`",
            )
        })?;
        let verifier =
            Verifier { name, policy: self.policy()?, provider: provider.clone(), chain: Default::default() };
        let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
        let builder =
            builder.map_err(|error| Problem::new("endpoint", "TLS cannot be set up", error.to_string()))?;
        let builder = builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
        let (certificate, key) = match (&self.cert_file, &self.key_file) {
            (None, None) => return Ok(builder.with_no_client_auth()),
            (Some(certificate), Some(key)) => (certificate, key),
            (given, _) => {
                let key = if given.is_some() { "cert_file" } else { "key_file" };
                return Err(Problem::new(key, "`cert_file` and `key_file` go together", "give both"));
            }
        };
        let unusable = |key: &str, path: &Path, cause: String| {
            Problem::new(key, format!("cannot use `{}`: {cause}", path.display()), "give it in PEM form")
        };
        let chain = certificates(certificate).map_err(|cause| unusable("cert_file", certificate, cause))?;
        let secret = pem(key)
            .and_then(|pem| PrivateKeyDer::from_pem_slice(&pem).map_err(|_| "it holds no key".to_owned()));
        secret
            .and_then(|secret| {
                builder.with_client_auth_cert(chain, secret).map_err(|error| error.to_string())
            })
            .map_err(|cause| unusable("key_file", key, cause))
    }
}

fn pem(path: &Path) -> Result<Vec<u8>, String> {
    let mut pem = Vec::new();
    File::open(path)
        .and_then(|file| file.take(4 << 20).read_to_end(&mut pem))
        .map_err(|error| error.to_string())?;
    Ok(pem.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&pem).to_vec())
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    let found = match path.read_dir() {
        Ok(files) => files
            .flatten()
            .filter(|file| file.path().is_file())
            .flat_map(|file| certificates(&file.path()))
            .flatten()
            .collect(),
        Err(_) => {
            CertificateDer::pem_slice_iter(&pem(path)?).collect::<Result<Vec<_>, _>>().unwrap_or_default()
        }
    };
    if found.is_empty() { Err("it holds no certificate".to_owned()) } else { Ok(found) }
}

fn pin(text: &str) -> Result<Vec<u8>, Problem> {
    hex::decode(text.replace([':', ' '], "")).ok().filter(|digest| digest.len() == 32).ok_or_else(|| {
        Problem::new(
            "fingerprints",
            format!("`{text}` is not a SHA-256 fingerprint"),
            "give 32 pairs of hex digits",
        )
    })
}

/// A refused certificate, with what a person needs in order to decide about it.
#[derive(Debug)]
pub(crate) struct Untrusted(String);

impl std::fmt::Display for Untrusted {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Untrusted {}

#[derive(Debug)]
struct Verifier {
    name: Option<ServerName<'static>>,
    policy: Policy,
    provider: Arc<CryptoProvider>,
    /// Built on first use: loading the system's roots is slow, and fails on a host that has none.
    chain: std::sync::OnceLock<Result<Arc<dyn ServerCertVerifier>, Error>>,
}

impl Verifier {
    fn chain(&self) -> Result<Arc<dyn ServerCertVerifier>, Error> {
        let build = || -> Result<Arc<dyn ServerCertVerifier>, Error> {
            let Policy::Authorities(certificates) = &self.policy else {
                return Ok(Arc::new(rustls_platform_verifier::Verifier::new(self.provider.clone())?));
            };
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(certificates.iter().cloned());
            let builder = WebPkiServerVerifier::builder_with_provider(roots.into(), self.provider.clone());
            Ok(builder.build().map_err(|error| Error::General(error.to_string()))?)
        };
        self.chain.get_or_init(build).clone()
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let digest = Sha256::digest(leaf).to_vec();
        let cause = match &self.policy {
            Policy::Anyone => return Ok(ServerCertVerified::assertion()),
            Policy::Pins(pins) if pins.contains(&digest) => return Ok(ServerCertVerified::assertion()),
            Policy::Pins(_) => {
                "it matches no pinned fingerprint; pins change when certificates are renewed".to_owned()
            }
            // A self-signed certificate given as its own authority, which chain building refuses.
            Policy::Authorities(given) if given.contains(leaf) => return Ok(ServerCertVerified::assertion()),
            Policy::Authorities(_) | Policy::System => {
                match self.chain().and_then(|chain| {
                    chain.verify_server_cert(
                        leaf,
                        intermediates,
                        self.name.as_ref().unwrap_or(name),
                        ocsp,
                        now,
                    )
                }) {
                    Ok(verified) => return Ok(verified),
                    Err(Error::InvalidCertificate(CertificateError::UnknownIssuer)) => {
                        "no trusted authority signed it".to_owned()
                    }
                    Err(error) => error.to_string(),
                }
            }
        };
        let pairs: Vec<String> = digest.iter().map(|byte| format!("{byte:02X}")).collect();
        let untrusted = Untrusted(format!("{cause} (its fingerprint is {})", pairs.join(":")));
        Err(Error::Other(OtherError(Arc::new(untrusted))))
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls12_signature(
            message,
            certificate,
            signed,
            &self.provider.signature_verification_algorithms,
        )
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls13_signature(
            message,
            certificate,
            signed,
            &self.provider.signature_verification_algorithms,
        )
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.provider.signature_verification_algorithms.supported_schemes()
    }
}
