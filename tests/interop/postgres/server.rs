//! Real PostgreSQL on loopback, with a role that only owns its database.

use std::{
    fs,
    net::TcpListener,
    os::unix::{
        fs::{MetadataExt, PermissionsExt, chown},
        process::CommandExt,
    },
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

const NOBODY: u32 = 65534;
pub const PASSWORD: &str = "pg-5ecret";

pub struct Postgres {
    pub port: u16,
    /// It has `server.crt`, for `localhost`.
    pub folder: tempfile::TempDir,
}

impl Postgres {
    /// `installed` has `bin`, `lib` and `share`.
    pub fn start_from(installed: &Path) -> Self {
        let (folder, port) = (
            tempfile::tempdir().unwrap(),
            TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port(),
        );
        let server = Self { port, folder };
        // The user that it runs as may have no way into the checkout.
        let copy = |flags: &str| {
            Command::new("cp")
                .arg(flags)
                .arg(installed.join("."))
                .arg(server.path("installed"))
                .output()
                .unwrap()
                .status
                .success()
        };
        assert!(copy("-al") || copy("-af"));
        let made = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
        for (name, text) in [
            ("server.crt", made.cert.pem()),
            ("server.key", made.signing_key.serialize_pem()),
            ("password", PASSWORD.to_owned()),
        ] {
            fs::write(server.path(name), text).unwrap();
            fs::set_permissions(server.path(name), PermissionsExt::from_mode(0o600)).unwrap();
        }
        // It refuses to run as root.
        if server.path("").metadata().unwrap().uid() == 0 {
            ["", "server.crt", "server.key", "password"]
                .iter()
                .for_each(|name| chown(server.path(name), Some(NOBODY), Some(NOBODY)).unwrap());
        }
        server.run(
            "initdb",
            &[
                "-D",
                "data",
                "-U",
                "postgres",
                "--no-sync",
                "-E",
                "UTF8",
                "-A",
                "scram-sha-256",
                "--pwfile",
                "password",
            ],
        );
        let settings = format!(
            "port = {port}\nlisten_addresses = '127.0.0.1'\nunix_socket_directories = ''\nshared_buffers = 16MB\n\
             ssl = on\nssl_cert_file = '../server.crt'\nssl_key_file = '../server.key'\n"
        );
        fs::write(server.path("data/postgresql.conf"), settings).unwrap();
        server.resume();
        let role = format!("CREATE ROLE drover LOGIN PASSWORD '{PASSWORD}'");
        server
            .run("psql", &["-c", &role, "-c", "CREATE DATABASE drover OWNER drover", "postgres", "postgres"]);
        server
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn command(&self, program: &str) -> Command {
        let (mut command, owner) =
            (Command::new(self.path("installed/bin").join(program)), self.path("").metadata().unwrap());
        command.env_clear().envs([
            ("PGHOST", "127.0.0.1"),
            ("PGPORT", &self.port.to_string()),
            ("PGPASSWORD", PASSWORD),
            ("PATH", "/usr/bin:/bin"),
        ]);
        command.current_dir(self.path("")).uid(owner.uid()).gid(owner.gid()).stdin(Stdio::null());
        command
    }

    #[track_caller]
    fn run(&self, program: &str, arguments: &[&str]) -> String {
        let output = self.command(program).args(arguments).output().unwrap();
        assert!(output.status.success(), "{output:?}\n{:?}", fs::read_to_string(self.path("log")));
        String::from_utf8(output.stdout).unwrap()
    }

    pub fn url(&self) -> String {
        format!("postgres://drover:{PASSWORD}@127.0.0.1:{}/drover", self.port)
    }

    #[track_caller]
    pub fn sql(&self, sql: &str) -> String {
        self.run("psql", &["-At", "-c", sql, "drover", "postgres"]).trim().to_owned()
    }

    /// As a crash would stop it.
    pub fn halt(&self) {
        drop(self.command("pg_ctl").args(["-D", "data", "-m", "immediate", "stop"]).output());
    }

    pub fn resume(&self) {
        self.run("pg_ctl", &["-D", "data", "-l", "log", "start"]);
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.halt();
    }
}
