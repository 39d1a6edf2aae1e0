//! `demo`: the real commands, over real sockets, against the simulators.

use std::{fs, io::Write, net::Ipv4Addr, path::Path, process::ExitCode, time::Duration};

use anyhow::{Result, anyhow, ensure};
use clap::Parser;
use console::style;
use drover_core::Redactor;
use drover_sim::{Options, Simulator};
use serde_json::json;

use super::supervise::{self, Source};
use crate::{cli::Cli, config::variables::Variables, render::say};

const TOKEN: &str = "demo@pve!demo=not-a-real-secret";
const GROWN: &str = "--var webs=3 --var web_type=cx33 --var db_disk=16G";
/// The unmanaged machines that each provider starts with.
const PRELOAD: u32 = 1;

pub(super) async fn run(keep: bool, redactor: &Redactor) -> Result<ExitCode> {
    let mut options = Options::new(TOKEN);
    (options.task_time, options.latency, options.preload) =
        (Duration::from_millis(250), Duration::from_millis(10), PRELOAD);
    let (hetzner, proxmox) = (Simulator::hetzner(&options), Simulator::proxmox(&options));
    let loopback = (Ipv4Addr::LOCALHOST, 0).into();
    let (cloud, office) = (hetzner.listen(loopback, false).await?, proxmox.listen(loopback, true).await?);

    let folder = tempfile::Builder::new().prefix("drover-demo-").tempdir()?;
    let config = folder.path().join("drover.toml");
    let provider = |name: &str, kind: &str, url: &str| {
        format!("[providers.{name}]\ntype = \"{kind}\"\nendpoint = \"{url}\"\ntoken = \"{TOKEN}\"\n")
    };
    fs::write(
        &config,
        format!(
            "{}\n{}ca_file = \"ca.pem\"\n",
            provider("cloud", "hetzner", cloud.url()),
            provider("office", "proxmox", office.url())
        ),
    )?;
    fs::write(folder.path().join("ca.pem"), office.ca_pem().unwrap_or_default())?;
    fs::write(folder.path().join("demo.yaml"), include_str!("demo.yaml"))?;
    fs::write(folder.path().join("pool.yaml"), include_str!("pool.yaml"))?;
    // Nothing in the user's environment may point the demo at a real provider, store or supervisor.
    let variables = Variables::new();

    let show = async |caption: &str, line: &str| -> Result<()> {
        say(format_args!(
            "\n{}\n{}\n",
            style(format!("# {caption}")).cyan(),
            style(format!("$ {line}")).bold()
        ));
        let words = line
            .split(' ')
            .map(|word| if word.ends_with(".yaml") { folder.path().join(word) } else { word.into() });
        let mut cli = Cli::try_parse_from(words)?;
        (cli.global.config, cli.global.addr) = (Some(config.clone()), None);
        let code = Box::pin(super::dispatch(cli, &variables, redactor, &Default::default())).await?;
        ensure!(code == ExitCode::SUCCESS, "the demo stopped at `{line}`");
        Ok(())
    };
    let machines = || {
        [&hetzner.state()["servers"], &proxmox.state()["guests"]]
            .iter()
            .filter_map(|list| Some(list.as_array()?.len()))
            .sum::<usize>()
    };
    let expect = |ours: usize| {
        let found = machines();
        (found == ours + 2 * PRELOAD as usize)
            .then_some(())
            .ok_or_else(|| anyhow!("the simulators hold {found} machines, which is wrong"))
    };

    say("A Hetzner project and a Proxmox cluster are simulated on this machine. Nothing leaves it.");
    hetzner
        .control(json!({"do": "fault", "request": "POST /servers", "effect": "lose_reply", "times": 1}))
        .map_err(|cause| anyhow!(cause))?;
    show(
        "Create a stack. The reply to one create will be lost on the way.",
        "drover apply -f demo.yaml --yes",
    )
    .await?;
    expect(4)?;
    show("One inventory of both providers, with the machines that were there before.", "drover ls").await?;
    let database = proxmox.state()["guests"]
        .as_array()
        .into_iter()
        .flatten()
        .find(|guest| guest["config"]["hostname"] == "postgres")
        .map(|guest| guest["vmid"].clone());
    proxmox
        .control(json!({"do": "edit", "vmid": database, "config": {"memory": "4096"}}))
        .map_err(|cause| anyhow!(cause))?;
    show("Somebody has just changed the database by hand.", "drover ls --drifted").await?;
    show("A pool: two VMs on Proxmox, and Hetzner for the rest.", "drover apply -f pool.yaml --yes").await?;
    show("It spills over.", "drover scale workers 4").await?;
    expect(8)?;
    if keep {
        return serve(&config, redactor).await;
    }
    show("Where its machines are.", "drover pools workers").await?;
    show("The machines that cost money go first.", "drover scale workers 2").await?;
    expect(6)?;
    show("A pool takes its machines with it.", "drover destroy -f pool.yaml --yes").await?;
    show(
        "A machine that was there before can be adopted as it is.",
        "drover export --unmanaged --provider cloud",
    )
    .await?;
    show(
        "Add a server, change their type, grow a disk and undo the drift.",
        &format!("drover apply -f demo.yaml --yes {GROWN}"),
    )
    .await?;
    fs::remove_dir_all(folder.path().join(".drover"))?;
    show(
        "The state folder has just been deleted. Everything carries its mark, so nothing is made twice.",
        &format!("drover apply -f demo.yaml --yes {GROWN}"),
    )
    .await?;
    expect(5)?;
    show("Nothing is left to do.", &format!("drover plan -f demo.yaml --detailed-exitcode {GROWN}")).await?;
    show("Delete the stack, and only the stack.", "drover destroy -f demo.yaml --yes").await?;
    expect(0)?;
    show("What Drover did not make is untouched.", "drover ls").await?;
    say(format_args!(
        "\n{}",
        style("Done. `drover demo --keep` leaves the fleet up, with a supervisor and its page.").green()
    ));
    Ok(ExitCode::SUCCESS)
}

/// Supervises the demo's fleet until Ctrl-C.
async fn serve(config: &Path, redactor: &Redactor) -> Result<ExitCode> {
    let token = format!("demo-{:032x}", fastrand::u128(..));
    writeln!(
        fs::File::options().append(true).open(config)?,
        "\n[api]\nlisten = \"127.0.0.1:0\"\ntoken = \"{token}\""
    )?;
    let variables = Variables::new();
    let cloud = crate::cli::CloudArgs::default();
    let invite = |url: Option<&str>| {
        say(format_args!(
            "\nThe fleet stays up under a supervisor until Ctrl-C.\n\n  Page:  {}\n  Token: {token}\n\n\
         In another terminal, while you watch the page:\n\n  cd {}\n  drover apply -f demo.yaml --var webs=5\n  drover scale workers 7",
            url.unwrap_or_default(),
            config.parent().unwrap_or(config).display()
        ))
    };
    supervise::run(
        Source { file: Some(config), cloud: &cloud, variables: &variables, redactor },
        Duration::ZERO,
        invite,
    )
    .await?;
    Ok(ExitCode::SUCCESS)
}
