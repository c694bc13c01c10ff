//! `nsswarm-bench`: times account lookups through glibc, and checks each answer that it times.

mod compare;
mod fleet;
mod host;
mod live;
mod live_files;
mod machine;
mod output;
mod polling;
mod probe;
mod stats;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{CommandFactory, Parser, Subcommand};
use clap_complete::Shell;

const NAME: &str = "nsswarm-bench";

/// Measure user and group lookups through glibc
///
/// Without a command, this measures the host's own NSS as it is configured, whether or not that is
/// nsswarm. It needs no root and changes nothing. Run it before and after a change to compare the
/// two.
///
/// It finds accounts by enumeration, and also among the names in /home, the owners of processes and
/// temporary files, and the members of your own groups. "First time" means the first in this run: a
/// cache may know the key already. The first answer to a key must be about that key, and every
/// later one must equal the first.
///
/// The exit status is 1 after a wrong answer or a lookup that hangs.
#[derive(Parser)]
#[command(name = NAME, version, args_conflicts_with_subcommands = true)]
struct Arguments {
    #[command(flatten)]
    host: host::Options,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Compare nsswarm with sssd, nscd, nslcd, NIS and libnss-cache
    ///
    /// Runs them all on real servers in private namespaces, and prints Markdown tables that end
    /// with nsswarm's targets. It needs root, gcc, and what scripts/setup in the source tree
    /// fetches; `make bench` there does it all.
    Compare(compare::Options),
    /// Boot a fleet at once, from a bundle and straight from LDAP
    ///
    /// Runs a real head, slapd and nginx in private namespaces, and reports time, bytes and the
    /// directory's load. It needs root and what scripts/setup in the source tree fetches.
    Fleet(fleet::Options),
    /// Time a change, from each kind of directory to a head and on to a fleet
    ///
    /// Runs real directories, heads, nginx and nodes in private namespaces, and prints each figure
    /// beside its limit. It needs root and what scripts/setup in the source tree fetches, and takes
    /// about six minutes.
    Live(live::Options),
    /// Measure what a node that polls LDAP costs the server
    ///
    /// Runs slapd, 389 Directory Server and Samba in private namespaces, and prints the server's CPU
    /// time for each kind of request. It needs root and what scripts/setup in the source tree
    /// fetches.
    Polling(polling::Options),
    /// Write the manual pages and shell completions into DIR
    #[command(hide = true)]
    Generate { dir: PathBuf },
    #[command(hide = true)]
    Probe,
    #[command(hide = true)]
    Echo { socket: PathBuf },
}

fn main() -> ExitCode {
    if cfg!(feature = "multicall") && !is_called_as_benchmark() {
        return nsswarm::commands::main();
    }
    let arguments = Arguments::parse();
    let outcome = match arguments.command {
        None => host::run(&arguments.host),
        Some(Command::Compare(options)) => compare::run(&options),
        Some(Command::Generate { dir }) => {
            generate(&dir).with_context(|| format!("cannot write to {}", dir.display()))
        }
        Some(Command::Fleet(options)) => fleet::run(&options),
        Some(Command::Live(options)) => live::run(&options),
        Some(Command::Polling(options)) => polling::run(&options),
        Some(Command::Probe) => probe::serve(),
        Some(Command::Echo { socket }) => probe::serve_echo(&socket),
    };
    if let Err(error) = outcome {
        eprintln!("{NAME}: {error:#}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

/// The packages install one program as both `nsswarm` and `nsswarm-bench`.
fn is_called_as_benchmark() -> bool {
    let path = PathBuf::from(std::env::args_os().next().unwrap_or_default());
    let name = path.file_name().unwrap_or_default();
    name.to_string_lossy().starts_with(NAME)
}

fn generate(folder: &Path) -> Result<()> {
    fs::create_dir_all(folder)?;
    clap_mangen::generate_to(Arguments::command(), folder)?;
    for shell in [Shell::Bash, Shell::Fish, Shell::Zsh] {
        clap_complete::generate_to(shell, &mut Arguments::command(), NAME, folder)?;
    }
    Ok(())
}
