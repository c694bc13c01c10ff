//! The command line. A module holds the arguments and the code of one command, or of a few akin.

/// `println!` for commands: it ends the command quietly where that would panic on a closed pipe.
macro_rules! say {
    ($($words:tt)*) => {{
        use std::io::Write as _;
        writeln!(std::io::stdout(), $($words)*)?
    }};
}

mod block;
mod check;
mod differences;
mod disable;
mod doctor;
mod enable;
mod explain;
mod export;
mod generate;
mod history;
mod init;
mod interrupts;
mod keygen;
mod pin;
mod refresh;
mod run;
mod seed;
mod ssh_keys;
mod status;
mod verify;
mod wait;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, Subcommand, ValueHint};
use nsswarm_core::config::DEFAULT_PATH;
use nsswarm_core::text::printable;

/// A command that finds nothing to do exits 0, and prints a line that begins with this, for scripts
/// to read.
const NOTHING_TO_CHANGE: &str = "Nothing to change";

/// Keeps a NIS or LDAP directory warm on this node, so that no lookup of a known user or group
/// waits for the network.
#[derive(Parser)]
#[command(name = "nsswarm", version)]
pub struct Cli {
    /// The configuration file
    #[arg(long, global = true, value_name = "FILE", default_value = DEFAULT_PATH, value_hint = ValueHint::FilePath)]
    config: PathBuf,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Run(run::Run),
    Wait(wait::Args),
    Refresh(refresh::Refresh),
    Reload(refresh::Reload),
    Status(status::Args),
    Explain(explain::Args),
    Changes(history::Changes),
    History(history::History),
    Pin(pin::Pin),
    Unpin(pin::Unpin),
    Block(block::Block),
    Unblock(block::Unblock),
    Blocked(block::Blocked),
    Init(init::Args),
    Check(check::Args),
    Verify(verify::Args),
    Enable(enable::Args),
    Disable(disable::Args),
    Doctor(doctor::Args),
    Export(export::Args),
    SshKeys(ssh_keys::Args),
    Keygen(keygen::Args),
    Seed(seed::Args),
    #[command(hide = true)]
    Generate(generate::Args),
    #[command(hide = true)]
    Ticket(run::Ticket),
    #[command(hide = true)]
    InstallFiles(run::InstallFiles),
    /// Make lookups and try logins for `verify` and `enable`
    #[command(hide = true)]
    Probe,
}

impl Cli {
    fn run(self) -> anyhow::Result<ExitCode> {
        let config = &self.config;
        match self.command {
            Command::Run(args) => run::run(args, config)?,
            Command::Wait(args) => wait::run(args)?,
            Command::Refresh(args) => refresh::refresh(args)?,
            Command::Reload(_) => refresh::reload()?,
            Command::Status(args) => return status::run(args),
            Command::Explain(args) => return explain::run(args),
            Command::Changes(args) => history::changes(args)?,
            Command::History(args) => history::history(args)?,
            Command::Pin(args) => pin::pin(args)?,
            Command::Unpin(_) => pin::unpin()?,
            Command::Block(args) => block::block(args)?,
            Command::Unblock(args) => block::unblock(args)?,
            Command::Blocked(args) => return Ok(block::blocked(args)),
            Command::Seed(args) => seed::run(args, config)?,
            Command::Init(args) => init::run(args, config)?,
            Command::Check(args) => check::run(args, config)?,
            Command::Verify(args) => return verify::run(args, config),
            Command::Enable(args) => enable::run(args, config)?,
            Command::Disable(args) => disable::run(args)?,
            Command::Doctor(args) => return doctor::run(args, config),
            Command::Export(args) => export::run(args)?,
            Command::SshKeys(args) => ssh_keys::run(args)?,
            Command::Keygen(args) => keygen::run(args)?,
            Command::Generate(args) => generate::run(args)?,
            Command::Probe => nsswarm_admin::probe::child::serve()?,
            Command::Ticket(_) => run::ticket(config)?,
            Command::InstallFiles(args) => run::install_files(args, config)?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// Prints each item on a line, after `prefix`.
fn say_each(prefix: &str, lines: &[String]) -> io::Result<()> {
    for line in lines {
        say!("{prefix}{line}");
    }
    Ok(())
}

fn say_json(value: &impl serde::Serialize) -> anyhow::Result<()> {
    say!("{}", serde_json::to_string_pretty(value)?);
    Ok(())
}

/// Writes a line to standard error. A failure of that must not end the command.
fn complain(message: &str) {
    let _ = writeln!(io::stderr(), "nsswarm: {message}");
}

pub fn main() -> ExitCode {
    Cli::parse().run().unwrap_or_else(|error| {
        // The reader of our output has gone, as `head` does. A shell gives this status to a program
        // that SIGPIPE ended. An error with a context is about some other pipe or socket, and is
        // told.
        let outermost = error.chain().next().and_then(|error| error.downcast_ref());
        if outermost.map(io::Error::kind) == Some(io::ErrorKind::BrokenPipe) {
            return ExitCode::from(128 + libc::SIGPIPE as u8);
        }
        complain(&printable(format!("{error:#}")));
        ExitCode::FAILURE
    })
}
