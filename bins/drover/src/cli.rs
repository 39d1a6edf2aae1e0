//! The commands and their flags.

use std::{path::PathBuf, time::Duration};

use clap::{
    ArgAction, Args, Parser, Subcommand, ValueEnum,
    error::{ContextKind, ErrorKind},
};
use drover_core::{Stack, text::parse_duration};

/// A small control plane for machines on Proxmox VE, Hetzner Cloud and Equinix Metal.
///
/// New here? `drover demo` runs the whole job against built-in simulators.
#[derive(Parser)]
#[command(name = "drover", version, max_term_width = 100)]
pub(crate) struct Cli {
    #[command(subcommand)]
    pub(crate) command: Command,
    #[command(flatten)]
    pub(crate) global: Global,
}

impl Cli {
    /// Parses this process's arguments. The error never quotes what may be a variable's value.
    pub(crate) fn from_arguments() -> Result<Self, clap::Error> {
        Self::try_parse().map_err(|error| {
            if !quotes_a_variable(&error) {
                return error;
            }
            let message = "`--var` takes NAME=VALUE as one word, in quotes if it has spaces; \
                           what was given is not shown, since it may be a secret\n";
            clap::Error::raw(ErrorKind::ValueValidation, message)
        })
    }
}

/// Whether `error` is about the word after `--var`, or about a stray word that follows it.
fn quotes_a_variable(error: &clap::Error) -> bool {
    let culprit = error.get(ContextKind::InvalidArg).map(ToString::to_string).unwrap_or_default();
    match error.kind() {
        ErrorKind::ValueValidation => culprit.starts_with("--var "),
        ErrorKind::UnknownArgument if !culprit.starts_with('-') => std::env::args_os()
            .map(|word| word.to_string_lossy().into_owned())
            .skip_while(|word| word != "--var" && !word.starts_with("--var="))
            .any(|word| word == culprit),
        _ => false,
    }
}

#[derive(Args)]
#[command(next_help_heading = "Global options")]
pub(crate) struct Global {
    /// The config file [default: ./drover.toml, or else variables such as HCLOUD_TOKEN]
    #[arg(long, short, global = true, env = "DROVER_CONFIG", value_name = "FILE")]
    pub(crate) config: Option<PathBuf>,
    /// A supervisor's address; its token comes from DROVER_TOKEN [default: the socket in the state
    /// folder, or else none]
    #[arg(long, global = true, env = "DROVER_ADDR", value_name = "URL")]
    pub(crate) addr: Option<String>,
    /// The authority of that supervisor's certificate, in PEM
    #[arg(long, global = true, env = "DROVER_CA_FILE", value_name = "FILE")]
    pub(crate) ca_file: Option<PathBuf>,
    /// Put only JSON on standard output
    #[arg(long, global = true)]
    pub(crate) json: bool,
    /// Log more to standard error: once for each step, twice for each request
    #[arg(long, short, global = true, action = ArgAction::Count)]
    pub(crate) verbose: u8,
    /// Log every request and reply with its body, secrets masked
    #[arg(long, global = true)]
    pub(crate) trace_http: bool,
    /// The form of the log
    #[arg(long, global = true, env = "DROVER_LOG_FORMAT", default_value = "text", value_name = "FORMAT")]
    pub(crate) log_format: LogFormat,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(crate) enum LogFormat {
    Text,
    Json,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Be the supervisor: keep the inventory, watch for drift, and serve the API and the page
    ///
    /// SIGHUP reads the config and its tokens again. SIGTERM drains.
    Run {
        /// How long applies get to finish after SIGTERM; the rest is resumed at the next start
        #[arg(long, env = "DROVER_DRAIN_TIMEOUT", default_value = "20s", value_name = "DURATION", value_parser = parse_duration)]
        drain_timeout: Duration,
        #[command(flatten)]
        cloud: CloudArgs,
    },
    /// Show what an apply would change
    Plan(PlanArgs),
    /// Make the machines match a manifest, or carry out a saved plan
    Apply(ApplyArgs),
    /// Delete everything in a manifest's stack
    Destroy(DestroyArgs),
    /// Stop a supervisor's apply, so that it starts no further step
    Cancel {
        /// The stack, or the apply's ID
        apply: String,
    },
    /// List the resources at every provider, managed or not
    Ls(LsArgs),
    /// Show one resource, or what a saved plan will do
    Show(ShowArgs),
    /// List past operations, or show one's journal
    Ops(OpsArgs),
    /// Follow operations, drift and the providers' health, until Ctrl-C
    Events,
    /// Print a manifest that adopts the unmanaged resources that match
    Export(ExportArgs),
    /// Stop managing resources, and leave them as they are
    Release(ReleaseArgs),
    /// Show each pool's size, and the reason for it
    Pools {
        /// Only this pool, with its sources and machines: an address such as `workers` or `shop/workers`
        pool: Option<String>,
    },
    /// Resize, pause or resume a pool, or remove one of its machines
    Scale(ScaleArgs),
    /// Wait until something that is only read, such as a CSI plugin, is as wanted
    Wait(WaitArgs),
    /// Say what came of a plugin's create whose outcome is unknown
    Settle(SettleArgs),
    /// List the Pulumi plugins that are installed, and those that the config uses
    #[cfg(feature = "plugins")]
    Plugins,
    /// Back the store up, restore it, or move it between SQLite and PostgreSQL
    #[command(subcommand)]
    Store(StoreCommand),
    /// Check the config, and each provider's reach, TLS, permissions and quota
    Doctor,
    /// Print a JSON Schema, for editors
    Schema {
        /// `manifest`, `config`, or a kind such as `hetzner.server`
        #[arg(default_value = "manifest")]
        subject: String,
        /// Print the reference page of all kinds, or of that one, instead
        #[arg(long)]
        markdown: bool,
    },
    /// Print a shell's completion script
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
    /// Run the whole job against built-in simulators, with no set-up
    Demo {
        /// Leave the simulated fleet up, with a supervisor and its page, until Ctrl-C
        #[arg(long)]
        keep: bool,
    },
}

#[derive(Subcommand)]
pub(crate) enum StoreCommand {
    /// Copy the store to a new file, also while a supervisor runs
    ///
    /// The sealing key is not in the copy. Keep it too, and elsewhere.
    Backup {
        /// The file to make
        file: PathBuf,
    },
    /// Make the store what a backup holds; no supervisor may be running
    Restore {
        /// The backup
        file: PathBuf,
        /// Replace a store that is not empty, or is damaged
        #[arg(long)]
        force: bool,
        /// Nothing was applied since the backup, so let its pools, applies and reverts go on unasked
        #[arg(long)]
        resume: bool,
    },
}

#[derive(Args)]
#[command(group = clap::ArgGroup::new("outcome").required(true))]
pub(crate) struct SettleArgs {
    /// Its address, or STACK/ADDRESS
    pub(crate) resource: String,
    /// It was made, and has this ID
    #[arg(long, group = "outcome")]
    pub(crate) id: Option<String>,
    /// It was not made, or has been deleted by hand
    #[arg(long, group = "outcome")]
    gone: bool,
}

/// Each of these turns the Kubernetes controllers on, as `[kubernetes]` does.
#[derive(Args, Default)]
#[command(next_help_heading = "Kubernetes")]
pub(crate) struct CloudArgs {
    /// Be the cloud controller of the cluster that this runs in
    #[arg(long)]
    pub(crate) kubernetes: bool,
    /// Be that of the cluster in this kubeconfig
    #[arg(long, value_name = "FILE")]
    pub(crate) kubeconfig: Option<PathBuf>,
    /// Be one, with the JSON settings of Equinix Metal's cloud controller manager
    #[arg(long, value_name = "FILE")]
    pub(crate) cloud_config: Option<PathBuf>,
}

/// What goes into a plan besides the manifest.
#[derive(Args, Default)]
#[group(id = "inputs")]
pub(crate) struct Inputs {
    /// Override one of the manifest's `vars`
    #[arg(long = "var", value_name = "NAME=VALUE", value_parser = assignment, allow_hyphen_values = true)]
    pub(crate) vars: Vec<(String, String)>,
    /// Also delete this stray: a resource with the stack's mark that is none of its resources
    #[arg(long, value_name = "NAME_OR_ID")]
    pub(crate) delete_stray: Vec<String>,
    /// Confirm that what cannot be seen at this provider is really gone
    #[arg(long, value_name = "PROVIDER")]
    pub(crate) confirm_gone: Vec<String>,
    /// Allow changing and deleting what this store has no record of, found by its mark or named by `adopt`
    #[arg(long)]
    pub(crate) take_over: bool,
    /// Read the providers afresh, and not a supervisor's inventory; `apply` and `destroy` always do
    #[arg(long)]
    pub(crate) refresh: bool,
}

fn assignment(text: &str) -> Result<(String, String), &'static str> {
    match text.split_once('=') {
        Some((name, value)) if !name.trim().is_empty() => Ok((name.to_owned(), value.to_owned())),
        _ => Err("write it as NAME=VALUE"),
    }
}

#[derive(Args)]
pub(crate) struct PlanArgs {
    /// The manifest: a YAML, TOML or JSON file, or a folder of them
    #[arg(long, short, value_name = "MANIFEST")]
    pub(crate) file: PathBuf,
    /// Plan to delete the whole stack
    #[arg(long)]
    pub(crate) destroy: bool,
    /// Save the plan, for `drover apply FILE`
    #[arg(long, short, value_name = "FILE")]
    pub(crate) out: Option<PathBuf>,
    /// Exit with 0 for no changes, 2 for changes and 1 for an error
    #[arg(long)]
    pub(crate) detailed_exitcode: bool,
    #[command(flatten)]
    pub(crate) inputs: Inputs,
}

#[derive(Args, Default)]
pub(crate) struct ApplyArgs {
    /// A plan saved by `drover plan --out`, which is carried out without a question
    #[arg(value_name = "PLAN", conflicts_with_all = ["file", "inputs"])]
    pub(crate) saved: Option<PathBuf>,
    /// The manifest: a YAML, TOML or JSON file, or a folder of them
    #[arg(long, short, value_name = "MANIFEST", required_unless_present = "saved")]
    pub(crate) file: Option<PathBuf>,
    #[command(flatten)]
    pub(crate) consent: Consent,
    #[command(flatten)]
    pub(crate) inputs: Inputs,
}

#[derive(Args)]
pub(crate) struct DestroyArgs {
    /// The manifest: a YAML, TOML or JSON file, or a folder of them
    #[arg(long, short, value_name = "MANIFEST")]
    pub(crate) file: PathBuf,
    #[command(flatten)]
    pub(crate) consent: Consent,
    #[command(flatten)]
    pub(crate) inputs: Inputs,
}

#[derive(Args, Default, Clone, Copy)]
pub(crate) struct Consent {
    /// Do not ask before making the changes
    #[arg(long, short)]
    pub(crate) yes: bool,
    /// Let an apply that does not ask delete, replace or lose data; `destroy` implies it
    #[arg(long)]
    pub(crate) allow_destroy: bool,
    /// Exit with 0 for no changes, 2 for changes made and 1 for an error
    #[arg(long)]
    pub(crate) detailed_exitcode: bool,
}

#[derive(Args, Default)]
pub(crate) struct Scope {
    /// Only this kind, such as `hetzner.server`
    #[arg(long, short)]
    pub(crate) kind: Option<String>,
    /// Only this provider, by its name in the config
    #[arg(long, short)]
    pub(crate) provider: Option<String>,
    /// Read the providers afresh, and not a supervisor's inventory
    #[arg(long)]
    pub(crate) refresh: bool,
}

#[derive(Args, Default)]
pub(crate) struct LsArgs {
    #[command(flatten)]
    pub(crate) scope: Scope,
    /// Only those whose labels or tags match, such as `role=web,env!=test`
    #[arg(long, short = 'l')]
    pub(crate) selector: Option<String>,
    /// Only those that no stack manages
    #[arg(long)]
    pub(crate) unmanaged: bool,
    /// Only those that are gone, or differ from what was applied
    #[arg(long)]
    pub(crate) drifted: bool,
    /// Also those that discovery filters hide
    #[arg(long, short)]
    pub(crate) all: bool,
}

#[derive(Args)]
pub(crate) struct ExportArgs {
    /// Only the resource with this name or ID
    pub(crate) resource: Option<String>,
    /// The manifest's stack [default: a name that no other has]
    #[arg(long)]
    pub(crate) stack: Option<Stack>,
    #[command(flatten)]
    pub(crate) filters: LsArgs,
}

#[derive(Args)]
pub(crate) struct ReleaseArgs {
    /// Each an address such as `web[0]` or `shop/web`, a name, or an ID
    #[arg(required_unless_present = "stack")]
    pub(crate) resources: Vec<String>,
    /// The stack in which to look; with no resources given, all of it
    #[arg(long)]
    pub(crate) stack: Option<Stack>,
    /// Do not ask first
    #[arg(long, short)]
    pub(crate) yes: bool,
}

#[derive(Args)]
pub(crate) struct ShowArgs {
    /// An address such as `web[0]` or `shop/web[0]`, a name or an ID; or a file from `drover plan --out`
    #[arg(value_name = "RESOURCE_OR_PLAN")]
    pub(crate) resource: String,
    #[command(flatten)]
    pub(crate) scope: Scope,
}

#[derive(Args)]
pub(crate) struct OpsArgs {
    /// Show the journal of the operation with this ID
    pub(crate) id: Option<String>,
    /// Only this stack's
    #[arg(long)]
    pub(crate) stack: Option<String>,
    /// Only this address's
    #[arg(long)]
    pub(crate) address: Option<String>,
    /// How many to list, newest first
    #[arg(long, short = 'n', default_value_t = 50)]
    pub(crate) limit: u32,
}

#[derive(Args)]
#[command(group = clap::ArgGroup::new("aim").args(["size", "remove", "pause", "resume"]).required(true).multiple(true))]
pub(crate) struct ScaleArgs {
    /// The pool's address, such as `workers` or `shop/workers`
    pub(crate) pool: String,
    /// How many machines it is to have, from its `min` to its `max`
    #[arg(allow_negative_numbers = true)]
    pub(crate) size: Option<u32>,
    /// Remove this machine, by its name or ID; with the pool's present SIZE, replace it
    #[arg(long, value_name = "MEMBER")]
    pub(crate) remove: Vec<String>,
    /// Stop the pool at once and call its drains off, until `--resume`
    #[arg(long, conflicts_with_all = ["size", "remove", "resume", "force"])]
    pub(crate) pause: bool,
    /// Let a paused pool go on
    #[arg(long, conflicts_with_all = ["size", "remove", "force"])]
    pub(crate) resume: bool,
    /// Remove machines even if work or data is lost with them
    #[arg(long)]
    pub(crate) force: bool,
    /// Confirm that its machines that cannot be seen at this provider are really gone
    #[arg(long, value_name = "PROVIDER")]
    pub(crate) confirm_gone: Vec<String>,
}

#[derive(Args)]
pub(crate) struct WaitArgs {
    /// `nomad.csi_plugin` or `nomad.node`
    pub(crate) kind: String,
    /// Its ID
    pub(crate) id: String,
    /// What to wait for; a node is healthy when it is ready and eligible
    #[arg(long = "for", default_value = "healthy", value_name = "STATE")]
    pub(crate) goal: Goal,
    /// How long to wait; 0s looks once
    #[arg(long, default_value = "20m", value_name = "DURATION", value_parser = parse_duration)]
    pub(crate) timeout: Duration,
    /// How many healthy controllers will do, in place of all that are expected
    #[arg(long, value_name = "N")]
    pub(crate) min_controllers: Option<u32>,
    /// How many healthy nodes will do, in place of all that are expected
    #[arg(long, value_name = "N")]
    pub(crate) min_nodes: Option<u32>,
    /// The provider, by its name in the config [default: the only one with this kind]
    #[arg(long, short)]
    pub(crate) provider: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(crate) enum Goal {
    Registered,
    Healthy,
}
