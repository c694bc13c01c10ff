//! `nsswarm init`

use std::fs;
use std::path::{self, Path, PathBuf};

use anyhow::{Context, bail, ensure};
use clap::ValueHint;
use nix::unistd::{Group, geteuid};
use nsswarm_admin::files::{Ownership, replace};
use nsswarm_admin::import::{self, Imported, Note, OptIns, PasswordFile, files, overrides};
use nsswarm_core::config::Config;
use nsswarm_core::text::printable;
use nsswarm_host::{account, atomic, config_file};

use super::NOTHING_TO_CHANGE;

/// Write a configuration from that of sssd, nslcd or NIS
///
/// Each option that affects answers or logins is carried over, or named as one that is not. Each
/// domain of sssd becomes a source, and what sss_override holds goes into site.d. A bind password
/// goes into a private file beside the configuration, and a certificate or key that the daemon
/// could not read is copied there. Exits 1 if the result needs something that only you can supply,
/// would change the ids of users or groups, or would let in users who are kept out.
#[derive(clap::Args)]
pub(super) struct Args {
    /// An sssd.conf, nslcd.conf or yp.conf [default: the one that this host uses]
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    from: Option<PathBuf>,
    /// Take only this sssd or NIS domain
    #[arg(long, value_name = "NAME")]
    domain: Option<String>,
    /// Also serve the directory's automount maps
    #[arg(long)]
    automount: bool,
    /// Also serve the directory's sudo rules
    #[arg(long)]
    sudo: bool,
    /// Also serve subordinate ids, for rootless containers
    #[arg(long)]
    subids: bool,
    /// Replace existing files, keeping each as FILE.old
    #[arg(long)]
    force: bool,
    /// Print the configuration and write nothing
    #[arg(long)]
    dry_run: bool,
}

/// A file that is to be written.
struct NewFile {
    path: PathBuf,
    content: Vec<u8>,
    ownership: Ownership,
}

pub(super) fn run(args: Args, config_path: &Path) -> anyhow::Result<()> {
    let from = match args.from {
        Some(from) => from,
        None => files::in_use()?,
    };
    let old = files::read(&from)?;
    let imported = import::import(old.tool, &old.bytes, args.domain.as_deref(), &old.host);
    let mut new = imported.with_context(|| from.display().to_string())?;
    new.choose(OptIns {
        automount: args.automount,
        sudo: args.sudo,
        subids: args.subids,
    })?;

    let config_path = path::absolute(config_path).context("cannot use the path in --config")?;
    let folder = config_path.parent().unwrap_or(&config_path);
    let cure = "the path in --config is not UTF-8; choose another";
    ensure!(folder.to_str().is_some(), cure);
    let tls_files = new.copy_tls_files(folder);
    let overrides = new.import_overrides();
    let text = new.render(folder);
    let lost = import::lost_settings(&fs::read(&config_path).unwrap_or_default(), &text);
    if args.dry_run {
        say!("{}", text.trim_end());
        // As comments, so that the output is still a configuration.
        if let Some(overrides) = overrides {
            say!("\n# {}:", overrides::path());
            for line in overrides.lines() {
                say!("#   {}", printable(line));
            }
        }
        if !lost.is_empty() {
            say!("\n# Settings of the present file that would not be kept:");
            super::say_each("#   ", &lost)?;
        }
        return check(&new, "this configuration");
    }

    // The configuration comes last, so that no daemon finds it without the files that it names.
    let passwords = new.password_files(folder).into_iter();
    let mut new_files = Vec::from_iter(passwords.filter_map(new_password_file));
    for copy in tls_files {
        new_files.push(NewFile {
            path: copy.path,
            content: copy.content,
            ownership: ownership(copy.is_secret),
        });
    }
    if let Some(overrides) = overrides {
        new_files.push(NewFile {
            path: overrides::path().into(),
            content: overrides.into_bytes(),
            ownership: Ownership::PUBLIC,
        });
    }
    if !args.force {
        new_files.retain(|file| !fs::read(&file.path).is_ok_and(|old| old == file.content));
    }
    if args.force || !says_the_same(&config_path, &text) {
        let is_public = Config::parse(&text).is_ok_and(|config| !config.access.is_private());
        new_files.push(NewFile {
            path: config_path.clone(),
            content: text.into_bytes(),
            ownership: ownership(!is_public),
        });
    }
    let exists = |file: &&NewFile| file.path.symlink_metadata().is_ok();
    if !args.force
        && let Some(file) = new_files.iter().rfind(exists)
    {
        let path = file.path.display();
        bail!("{path} exists; give --force to replace it, or --dry-run to compare");
    }
    for file in &new_files {
        write(file).with_context(|| format!("cannot write {}", file.path.display()))?;
    }
    let (from, config_path) = (from.display(), config_path.display());
    for file in new_files.iter().rev() {
        say!("Wrote {} from {from}.", file.path.display());
    }
    if new_files.is_empty() {
        say!("{NOTHING_TO_CHANGE}: {config_path} already matches {from}.");
    }
    for kind in Note::ALL.into_iter().filter(|&kind| new.has_notes(kind)) {
        say!("\n{}", kind.heading());
        for note in new.notes(kind) {
            say!("  {note}");
        }
    }
    if args.force && !lost.is_empty() {
        say!("\nNot kept; copy what you need from {config_path}.old before the daemon reloads:");
        super::say_each("  ", &lost)?;
    }
    check(&new, &config_path.to_string())?;
    say!(
        "\nNext: `systemctl start nsswarm`, `nsswarm wait`, `nsswarm verify --against {}`, `nsswarm enable`.",
        old.tool.service()
    );
    Ok(())
}

/// Fails if the configuration, which `subject` names, must not be used as it is.
fn check(new: &Imported, subject: &str) -> anyhow::Result<()> {
    ensure!(
        !new.has_notes(Note::Missing),
        "{subject} is not complete; do what its first lines say, then run `nsswarm check`"
    );
    ensure!(
        !new.has_notes(Note::Ids),
        "{subject} would change ids, as its first lines say; do not enable it until `nsswarm verify` finds no difference"
    );
    ensure!(
        !new.lets_more_in(),
        "{subject} would let in users whom the old tool keeps out; do what its first lines say before you enable it"
    );
    Ok(())
}

/// Whether the file at `path` has this text, or other text with the same meaning.
fn says_the_same(path: &Path, text: &str) -> bool {
    if fs::read(path).is_ok_and(|present| present == text.as_bytes()) {
        return true;
    }
    match (config_file::load(path), Config::parse(text)) {
        (Ok(present), Ok(new)) => present == new,
        _ => false,
    }
}

/// The password file, unless the admin has supplied one.
fn new_password_file(file: PasswordFile) -> Option<NewFile> {
    let content = match file.password {
        Some(password) => [password, b"\n"].concat(),
        None if file.path.exists() => return None,
        // Where the password is yet to be supplied, an empty file has the right owner and mode
        // ready.
        None => Vec::new(),
    };
    Some(NewFile {
        path: file.path,
        content,
        ownership: ownership(true),
    })
}

/// Only root and the daemon may read a file that is private.
fn ownership(is_private: bool) -> Ownership {
    if !is_private {
        return Ownership::PUBLIC;
    }
    let (mode, owner) = match Group::from_name(account::NAME) {
        Ok(Some(group)) if geteuid().is_root() => (0o640, Some((0, group.gid.as_raw()))),
        _ => (0o600, None),
    };
    Ownership { mode, owner }
}

fn write(file: &NewFile) -> std::io::Result<()> {
    let path = &file.path;
    if let Some(folder) = path.parent() {
        atomic::make_folder(folder)?;
    }
    if let Ok(old) = fs::read(path)
        && old != file.content
    {
        let backup = path.with_added_extension("old");
        replace(&backup, &old, Ownership::of(path)?)?;
    }
    replace(path, &file.content, file.ownership)
}
