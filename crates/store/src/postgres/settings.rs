//! Where the database is, and how it is reached.

use std::{net::IpAddr, time::Duration};

use drover_core::{Problem, Secret, text::TimeSpan};
use drover_http::Trust;
use percent_encoding::percent_decode_str;
use schemars::JsonSchema;
use serde::Deserialize;
use tokio_postgres::config::{Host, SslMode, TargetSessionAttrs};
use tokio_postgres_rustls::MakeRustlsConnect;

/// A store in PostgreSQL.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct PostgresConfig {
    /// The database, such as `postgres://drover@db/drover`. Without it the store is a file in the state folder.
    pub url: Option<Secret>,
    /// The password, if it is not in `url`.
    pub password: Option<Secret>,
    /// How long a leader may be silent before another takes over. The default is 6 seconds.
    pub lease: Option<TimeSpan>,
    /// Which certificates to believe.
    #[serde(flatten)]
    pub trust: Trust,
}

impl PostgresConfig {
    /// The database at `url`.
    pub fn new(url: impl Into<Secret>) -> Self {
        Self { url: Some(url.into()), ..Self::default() }
    }
}

#[derive(Clone)]
pub(crate) struct Target {
    pub(super) config: tokio_postgres::Config,
    pub(super) tls: MakeRustlsConnect,
    pub(super) lease: Duration,
}

fn is_local(host: &Host) -> bool {
    let Host::Tcp(name) = host else { return true };
    name == "localhost" || name.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
}

impl Target {
    /// `None` if there is no `url`. No error quotes that, since it may hold the password.
    pub(crate) fn new(settings: &PostgresConfig) -> Result<Option<Self>, Problem> {
        let Some(url) = settings.url.as_ref().map(|url| url.expose().trim()) else { return Ok(None) };
        let bad = |cause: String| {
            Problem::new(
                "url",
                format!("`url` cannot be used: {cause}"),
                "write it like `postgres://drover@db:5432/drover`",
            )
        };
        if !url.starts_with("postgres://") && !url.starts_with("postgresql://") {
            return Err(bad("it does not start with `postgres://`".to_owned()));
        }
        let ((base, query), mut trust, mut kept) =
            (url.split_once('?').unwrap_or((url, "")), settings.trust.clone(), Vec::new());
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            let file = |path: &str| Some(percent_decode_str(path).decode_utf8_lossy().into_owned().into());
            match pair.split_once('=').unwrap_or_default() {
                ("sslrootcert", "system") => {}
                ("sslrootcert", path) => trust.ca_file = file(path),
                ("sslcert", path) => trust.cert_file = file(path),
                ("sslkey", path) => trust.key_file = file(path),
                ("sslmode", "verify-ca" | "verify-full") => kept.push("sslmode=require"),
                _ => kept.push(pair),
            }
        }
        let mut config: tokio_postgres::Config = format!("{base}?{}", kept.join("&"))
            .parse()
            .map_err(|error| bad(super::link::describe(&error)))?;
        if config.get_hosts().is_empty() {
            return Err(bad("it names no host".to_owned()));
        }
        if !query.contains("sslmode=") {
            let is_plain = trust == Trust::default() && config.get_hosts().iter().all(is_local);
            config.ssl_mode(if is_plain { SslMode::Disable } else { SslMode::Require });
        }
        if config.get_hosts().len() > 1 {
            config.target_session_attrs(TargetSessionAttrs::ReadWrite);
        }
        if let Some(password) = &settings.password {
            config.password(password.expose().trim());
        }
        let lease = settings.lease.map_or(Duration::from_secs(6), |lease| lease.0);
        if !(2..=3600).contains(&lease.as_secs()) {
            return Err(Problem::new(
                "lease",
                "`lease` is not between 2 seconds and an hour",
                "leave it out, or write it like `6s`",
            ));
        }
        config.application_name("drover").connect_timeout(Duration::from_secs(3));
        Ok(Some(Self { config, tls: MakeRustlsConnect::new(trust.client_config()?), lease }))
    }
}

impl std::fmt::Display for Target {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let name = |host: &Host| match host {
            Host::Tcp(name) => name.clone(),
            Host::Unix(path) => path.display().to_string(),
        };
        let (hosts, port) =
            (Vec::from_iter(self.config.get_hosts().iter().map(name)), self.config.get_ports().first());
        let database = self.config.get_dbname().or(self.config.get_user()).unwrap_or_default();
        write!(f, "postgres://{}:{}/{database}", hosts.join(","), port.unwrap_or(&5432))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_local_database_is_reached_in_the_clear_unless_the_url_says_so() {
        let mode = |url: &str| {
            Target::new(&PostgresConfig::new(url)).map(|target| target.unwrap().config.get_ssl_mode())
        };
        assert_eq!(mode("postgres://u@127.0.0.1/d"), Ok(SslMode::Disable));
        assert_eq!(mode("postgres://u@127.0.0.1,db/d"), Ok(SslMode::Require));
        assert_eq!(
            mode("postgres://u@localhost/d?sslmode=verify-full&sslrootcert=system"),
            Ok(SslMode::Require)
        );
        assert_eq!(mode(" postgresql://u@db/d?sslmode=disable\n"), Ok(SslMode::Disable));
        for bad in [
            "mysql://u:hush@db/d",
            "postgres://u:hush@db:port/d",
            "postgres://u:hush@db/d?colour=red",
            "postgres:///d",
        ] {
            assert!(!mode(bad).unwrap_err().to_string().contains("hush"));
        }
    }
}
