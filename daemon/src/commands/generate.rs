//! `nsswarm generate`, which packaging runs.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Context;
use clap::CommandFactory;
use clap_complete::Shell;

use super::Cli;

/// Write the manual pages to DIR/man and the shell completions to DIR/completions
#[derive(clap::Args)]
pub(super) struct Args {
    #[arg(value_name = "DIR")]
    directory: PathBuf,
}

pub(super) fn run(args: Args) -> anyhow::Result<()> {
    let folder = args.directory.display();
    write_all(&args.directory).with_context(|| format!("cannot write to {folder}"))?;
    say!("Wrote the manual pages and completions to {folder}.");
    Ok(())
}

fn write_all(directory: &Path) -> std::io::Result<()> {
    let (pages, completions) = (directory.join("man"), directory.join("completions"));
    fs::create_dir_all(&pages)?;
    fs::create_dir_all(&completions)?;
    let mut program = Cli::command().disable_help_subcommand(true);
    program.build();
    let source = concat!("nsswarm ", env!("CARGO_PKG_VERSION"));
    let shown = program.get_subcommands().filter(|one| !one.is_hide_set());
    for command in shown.chain([&program]) {
        let page = clap_mangen::Man::new(command.clone());
        page.section("8").source(source).generate_to(&pages)?;
    }
    for shell in [Shell::Bash, Shell::Zsh, Shell::Fish] {
        clap_complete::generate_to(shell, &mut Cli::command(), "nsswarm", &completions)?;
    }
    Ok(())
}
