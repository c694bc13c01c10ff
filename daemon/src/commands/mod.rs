//! The command line. Each command is a module with `Args` and `run`.

/// `println!` for commands: it ends the command quietly where that would panic on a closed pipe.
macro_rules! say {
    ($($words:tt)*) => {{
        use std::io::Write as _;
        writeln!(std::io::stdout(), $($words)*)?
    }};
}

mod check;
mod disable;
mod doctor;
mod enable;
mod export;
mod generate;
mod init;
mod keygen;
mod refresh;
mod run;
mod status;
mod verify;
mod wait;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, Subcommand, ValueHint};

use crate::config::DEFAULT_PATH;
use crate::text::printable;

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
    Status(status::Args),
    Init(init::Args),
    Check(check::Args),
    Verify(verify::Args),
    Enable(enable::Args),
    Disable(disable::Args),
    Doctor(doctor::Args),
    Export(export::Args),
    Keygen(keygen::Args),
    #[command(hide = true)]
    Generate(generate::Args),
}

impl Cli {
    fn run(self) -> anyhow::Result<ExitCode> {
        match self.command {
            Command::Run(args) => run::run(args, &self.config),
            Command::Wait(args) => wait::run(args),
            Command::Refresh(args) => refresh::run(args),
            Command::Status(args) => status::run(args),
            Command::Init(args) => init::run(args, &self.config),
            Command::Check(args) => check::run(args, &self.config),
            Command::Verify(args) => verify::run(args),
            Command::Enable(args) => enable::run(args, &self.config),
            Command::Disable(args) => disable::run(args),
            Command::Doctor(args) => doctor::run(args, &self.config),
            Command::Export(args) => export::run(args),
            Command::Keygen(args) => keygen::run(args),
            Command::Generate(args) => generate::run(args),
        }
    }
}

pub fn main() -> ExitCode {
    Cli::parse().run().unwrap_or_else(|error| {
        // The reader of our output has gone, as `head` does. A shell gives this status to a program that SIGPIPE ended.
        // An error with a context is about some other pipe or socket, and is told.
        let outermost = error.chain().next().and_then(|error| error.downcast_ref::<io::Error>());
        if outermost.is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
            return ExitCode::from(128 + libc::SIGPIPE as u8);
        }
        let _ = writeln!(io::stderr(), "nsswarm: {}", printable(format!("{error:#}")));
        ExitCode::FAILURE
    })
}
