//! A leader and a standby on a real PostgreSQL.

#[path = "../../../../tests/interop/postgres/server.rs"]
#[expect(clippy::unwrap_used, dead_code, unreachable_pub, reason = "it is the tests' harness")]
mod server;

use std::{
    fs::{self, File},
    process::Command,
    time::Duration,
};

use tokio::runtime::Runtime;

use self::server::Postgres;
use crate::{
    APPLY, RUNS,
    rig::{Fallible, Process, Rig, tools, until},
    row,
};

/// From a signal to the leader until the standby leads and has listed the fleet.
pub(crate) fn takeover(runtime: &Runtime) -> Fallible<bool> {
    let after = |signal: &str| -> Fallible<f64> {
        let (postgres, rig) =
            (Postgres::start_from(&tools("postgres")?), Rig::new(runtime, 100, Duration::ZERO)?);
        rig.configure_store(&format!("url = '{}'\nsealing_key = '{}'", postgres.url(), "k".repeat(32)))?;
        let leader = rig.supervise()?;
        rig.run(APPLY)?;
        let log = rig.folder.path().join("standby.log");
        let _standby = Process(
            rig.command("run").env("DROVER_STATE_DIR", "standby").stderr(File::create(&log)?).spawn()?,
        );
        until(|| fs::read_to_string(&log).is_ok_and(|log| log.contains("standing by")))?;
        Command::new("sh").args(["-c", &format!("kill -{signal} {}", leader.0.id())]).status()?;
        until(|| rig.status_in("standby").is_ok_and(|status| status["providers"][0]["starting"] == false))
    };
    let mut met = true;
    for signal in ["KILL", "STOP", "TERM"] {
        let delays = (0..RUNS).map(|_| after(signal)).collect::<Fallible<Vec<_>>>()?;
        met &= row(&format!("takeover after SIG{signal}, 100 servers: seconds"), delays, Some(10.0));
    }
    Ok(met)
}
