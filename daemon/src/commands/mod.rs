//! The command line. Each command is a module with `Args` and `run`.

/// `println!` for commands: it ends the command quietly where that would panic on a closed pipe.
macro_rules! say {
    ($($words:tt)*) => {{
        use std::io::Write as _;
        writeln!(std::io::stdout(), $($words)*)?
    }};
}

mod changes;
mod check;
mod disable;
mod doctor;
mod enable;
mod explain;
mod export;
mod generate;
mod history;
mod init;
mod keygen;
mod pin_and_block;
mod refresh;
mod reload;
mod run;
mod seed;
mod ssh_keys;
mod status;
mod ticket;
mod verify;
mod wait;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, Subcommand, ValueHint};
use nsswarm_core::config::DEFAULT_PATH;
use nsswarm_core::text::printable;

/// A command that finds nothing to do exits 0, and prints a line that begins with this, for scripts to read.
const NOTHING_TO_CHANGE: &str = "Nothing to change";

/// Keeps a NIS or LDAP directory warm on this node, so that no lookup of a known user or group waits for the network.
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
    Run(run::Args),
    Wait(wait::Args),
    Refresh(refresh::Args),
    Reload(reload::Args),
    Status(status::Args),
    Explain(explain::Args),
    Changes(changes::Args),
    History(history::Args),
    Pin(pin_and_block::Pin),
    Unpin(pin_and_block::Unpin),
    Block(pin_and_block::Block),
    Unblock(pin_and_block::Unblock),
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
    Ticket(ticket::Args),
}

impl Cli {
    fn run(self) -> anyhow::Result<ExitCode> {
        match self.command {
            Command::Run(args) => run::run(args, &self.config),
            Command::Wait(args) => wait::run(args),
            Command::Refresh(args) => refresh::run(args),
            Command::Reload(args) => reload::run(args),
            Command::Status(args) => status::run(args),
            Command::Explain(args) => explain::run(args),
            Command::Changes(args) => changes::run(args),
            Command::History(args) => history::run(args),
            Command::Pin(args) => pin_and_block::pin(args),
            Command::Unpin(args) => pin_and_block::unpin(args),
            Command::Block(args) => pin_and_block::block(args),
            Command::Unblock(args) => pin_and_block::unblock(args),
            Command::Seed(args) => seed::run(args, &self.config),
            Command::Init(args) => init::run(args, &self.config),
            Command::Check(args) => check::run(args, &self.config),
            Command::Verify(args) => verify::run(args),
            Command::Enable(args) => enable::run(args, &self.config),
            Command::Disable(args) => disable::run(args),
            Command::Doctor(args) => doctor::run(args, &self.config),
            Command::Export(args) => export::run(args),
            Command::SshKeys(args) => ssh_keys::run(args),
            Command::Keygen(args) => keygen::run(args),
            Command::Generate(args) => generate::run(args),
            Command::Ticket(args) => ticket::run(args, &self.config),
        }
    }
}

pub fn main() -> ExitCode {
    Cli::parse().run().unwrap_or_else(|error| {
        // The reader of our output has gone, as `head` does. A shell gives this status to a program that SIGPIPE ended.
        // An error with a context is about some other pipe or socket, and is told.
        let outermost = error
            .chain()
            .next()
            .and_then(|error| error.downcast_ref::<io::Error>());
        if outermost.is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
            return ExitCode::from(128 + libc::SIGPIPE as u8);
        }
        let _ = writeln!(io::stderr(), "nsswarm: {}", printable(format!("{error:#}")));
        ExitCode::FAILURE
    })
}
