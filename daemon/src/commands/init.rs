//! `nsswarm init`

use std::fs;
use std::path::{self, Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, anyhow, bail, ensure};
use clap::ValueHint;
use nix::unistd::{Group, geteuid};

use crate::import::{Concern, Host, Tool};
use crate::nsswitch::Nsswitch;
use crate::replace::{Access, replace};
use crate::system::account;

const PASSWORD_FILE: &str = "bind-password";

/// Write a configuration from that of sssd, nslcd or NIS
///
/// Each option that affects answers is carried over, or named as one that is not. The bind password goes into a private
/// file beside the configuration. Exits 1 if the result needs something that only you can supply.
#[derive(clap::Args)]
pub struct Args {
    /// An sssd.conf, nslcd.conf or yp.conf [default: the one that this host uses]
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    from: Option<PathBuf>,
    /// The sssd or NIS domain to take, where the file has several
    #[arg(long, value_name = "NAME")]
    domain: Option<String>,
    /// Replace an existing configuration and password file, keeping each as FILE.old
    #[arg(long)]
    force: bool,
    /// Print the configuration and write nothing
    #[arg(long)]
    dry_run: bool,
}

pub fn run(args: Args, config_path: &Path) -> anyhow::Result<ExitCode> {
    let nsswitch = Nsswitch::load()?;
    let from = args.from.map_or_else(|| file_in_use(&nsswitch), Ok)?;
    let bytes = read(&from)?;
    let by_name = || Tool::ALL.into_iter().find(|tool| Path::new(tool.usual_file()).file_name() == from.file_name());
    let Some(tool) = Tool::recognise(&bytes).or_else(by_name) else {
        bail!("{} is no sssd.conf, nslcd.conf or yp.conf; name one of those with --from", from.display());
    };
    let first_of = |paths: &[&str]| paths.iter().find_map(|path| fs::read(path).ok()).unwrap_or_default();
    let host = Host {
        nsswitch,
        snippets: if tool == Tool::Sssd { snippets(&from)? } else { Vec::new() },
        ldap_conf: first_of(&["/etc/ldap/ldap.conf", "/etc/openldap/ldap.conf"]),
        nss_defaults: first_of(&["/etc/default/nss"]),
        nis_domain: crate::source::nis::host::domain().ok(),
    };
    let draft = tool.import(&bytes, args.domain.as_deref(), &host).with_context(|| from.display().to_string())?;

    let config_path = path::absolute(config_path).context("cannot use the path in --config")?;
    let password_path = config_path.with_file_name(PASSWORD_FILE);
    let text = draft.render(&password_path);
    let is_complete = draft.notes(Concern::Missing).next().is_none();
    if args.dry_run {
        say!("{}", text.trim_end());
        ensure!(is_complete, "this configuration is not complete; its first lines say what is missing");
        return Ok(ExitCode::SUCCESS);
    }

    // The password comes first, so that no daemon finds a configuration without it.
    let mut files = vec![(&config_path, text.into_bytes(), Access::PUBLIC)];
    if draft.binds() && (draft.password.is_some() || !password_path.exists()) {
        // Where the password is yet to be supplied, an empty file has the right owner and mode ready.
        let line = draft.password.as_ref().map(|password| [password, &b"\n"[..]].concat()).unwrap_or_default();
        files.insert(0, (&password_path, line, secret_access()));
    }
    if let Some((path, ..)) = files.iter().rfind(|(path, ..)| path.symlink_metadata().is_ok()) {
        ensure!(args.force, "{} exists; give --force to replace it, or --dry-run to compare", path.display());
    }
    for (path, content, access) in &files {
        write(path, content, *access).with_context(|| format!("cannot write {}", path.display()))?;
    }
    for (path, ..) in files.iter().rev() {
        say!("Wrote {} from {}.", path.display(), from.display());
    }
    for concern in Concern::ALL.into_iter().filter(|&concern| draft.notes(concern).next().is_some()) {
        say!("\n{}", concern.heading());
        for note in draft.notes(concern) {
            say!("  {note}");
        }
    }
    ensure!(is_complete, "{} is not complete; do what is listed, then run `nsswarm check`", config_path.display());
    say!(
        "\nNext: `systemctl start nsswarm`, `nsswarm wait`, `nsswarm verify --against {}`, `nsswarm enable`.",
        tool.service()
    );
    Ok(ExitCode::SUCCESS)
}

/// The file of the service that nsswitch.conf asks for users, or else the only one that there is.
fn file_in_use(nsswitch: &Nsswitch) -> anyhow::Result<PathBuf> {
    // Only root can see into /etc/sssd.
    let present = Tool::ALL.into_iter().filter(|tool| fs::exists(tool.usual_file()).unwrap_or(true));
    let (asked, others): (Vec<_>, Vec<_>) = present.partition(|tool| nsswitch.reaches("passwd", tool.service()));
    let files = |tools: &[Tool]| tools.iter().map(|tool| tool.usual_file()).collect::<Vec<_>>().join(", ");
    match &if asked.is_empty() { others } else { asked }[..] {
        [] => bail!(
            "this host has none of {}; name a file with --from, or write the configuration from nsswarm.toml(5)",
            files(&Tool::ALL)
        ),
        [only] => Ok(only.usual_file().into()),
        several => bail!("any of {} may be in use; name one with --from", files(several)),
    }
}

fn read(path: &Path) -> anyhow::Result<Vec<u8>> {
    fs::read(path).map_err(|error| anyhow!("cannot read {}: {error}; check the path, and run as root", path.display()))
}

/// The files that sssd reads after `main`.
fn snippets(main: &Path) -> anyhow::Result<Vec<(String, Vec<u8>)>> {
    let folder = main.with_file_name("conf.d");
    let entries = fs::read_dir(&folder).into_iter().flatten().flatten();
    let mut names: Vec<_> = entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
    names.retain(|name| name.ends_with(".conf") && !name.starts_with('.'));
    names.sort();
    names.into_iter().map(|name| Ok((name.clone(), read(&folder.join(name))?))).collect()
}

fn secret_access() -> Access {
    match Group::from_name(account::NAME) {
        Ok(Some(group)) if geteuid().is_root() => Access { mode: 0o640, owner: Some((0, group.gid.as_raw())) },
        _ => Access { mode: 0o600, owner: None },
    }
}

fn write(path: &Path, content: &[u8], access: Access) -> std::io::Result<()> {
    if let Some(folder) = path.parent().filter(|folder| !folder.exists()) {
        fs::create_dir_all(folder)?;
        // Root's umask may shut the daemon's user out.
        fs::set_permissions(folder, std::os::unix::fs::PermissionsExt::from_mode(0o755))?;
    }
    if let Some(old) = fs::read(path).ok().filter(|old| old != content) {
        replace(&path.with_added_extension("old"), &old, Access::of(path)?)?;
    }
    replace(path, content, access)
}
