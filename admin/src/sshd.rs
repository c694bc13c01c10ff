//! Hands sshd's `AuthorizedKeysCommand` from sssd to `nsswarm ssh-keys`, and back.
//!
//! Only a line that names sssd's command is replaced. To add one would let in keys that this node
//! never took.

mod config;
mod program;

use std::path::{Path, PathBuf};
use std::time::Duration;

use nsswarm_core::config::{Config, SITE_FOLDER, Source, SourceConfig};
use nsswarm_core::{Sidecar, paths};
use nsswarm_host::nsswitch::Nsswitch;

pub use self::config::KeyCommand;
use self::config::{COMMAND, COMMAND_USER, SshdConfig, Version};
pub use self::program::check_program;
use crate::client;
use crate::marked::{EditReport, Edits, MarkedFile, Problem};

const SERVICES: &[&str] = &["sshd", "ssh"];
const SSSD_COMMAND: &str = "sss_ssh_authorizedkeys";
/// Where that command asks sssd. It exists where sssd serves keys.
pub(crate) const SSSD_SOCKET: &str = "/var/lib/sss/pipes/ssh";
/// Where the packages install this program. The path outlasts the copy that `enable` may have been
/// run from.
const PROGRAM: &str = "/usr/sbin/nsswarm";
const SUBCOMMAND: &str = "ssh-keys";

impl KeyCommand {
    fn program(&self) -> &Path {
        Path::new(&self.words[0])
    }

    pub fn is_sssds(&self) -> bool {
        self.program().ends_with(SSSD_COMMAND)
    }

    fn is_ours(&self) -> bool {
        self.words[1] == SUBCOMMAND
    }

    /// The program that `nsswarm ssh-keys` runs for a user whom it does not serve.
    fn fallback(&self) -> Option<&Path> {
        let dashes = self.words.iter().position(|word| word == "--")?;
        let program = self.words.get(dashes + 1)?;
        self.is_ours().then_some(Path::new(program))
    }
}

/// The command that sshd ran before `enable`, whichever program it is: the global one, or else the
/// first under a `Match`.
pub fn old_key_command() -> anyhow::Result<Option<KeyCommand>> {
    let commands = SshdConfig::read(Version::BeforeEnable)?.key_commands();
    Ok(commands.into_iter().next())
}

/// Whether `enable` puts `nsswarm ssh-keys` in the place of [`old_key_command`].
pub fn would_take_over(config: &Config) -> bool {
    let is_sssds = matches!(old_key_command(), Ok(Some(command)) if command.is_sssds());
    config.accounts.ssh_keys && is_sssds && check_ready(config, &program()).is_ok()
}

/// Takes the command over if keys are served, and hands it back if they no longer are. With
/// `keep_fallback` the old command still answers for the users whom nsswarm does not serve.
pub fn enable(config: &Config, keep_fallback: bool, dry_run: bool) -> anyhow::Result<EditReport> {
    if !config.accounts.ssh_keys {
        return disable(dry_run);
    }
    let mut sshd = SshdConfig::read(Version::BeforeEnable)?;
    let program = program();
    let mut edits = Edits::default();
    if let Err(problem) = check_ready(config, &program) {
        // The files stay as they are, since sssd may be gone by now.
        edits.problems.push(problem);
    } else {
        for file in &mut sshd.files {
            take_over(file, &program, keep_fallback);
        }
        edits.problems.extend(check_asked(&sshd, &program));
        edits.files = sshd.files;
    }
    edits.apply(SERVICES, dry_run)
}

/// Undoes the edits of `enable`.
pub fn disable(dry_run: bool) -> anyhow::Result<EditReport> {
    let edits = Edits {
        files: SshdConfig::read(Version::BeforeEnable)?.files,
        ..Edits::default()
    };
    edits.apply(SERVICES, dry_run)
}

/// The key commands that cannot answer, so that nobody logs in by a key from them.
pub(crate) fn dead_commands() -> Vec<Problem> {
    let mut problems = Vec::new();
    for command in key_commands(Version::Present) {
        let programs = [Some(command.program()), command.fallback()];
        for program in programs.into_iter().flatten() {
            let Err(cause) = check_answers(program, command.user.as_deref()) else {
                continue;
            };
            let shown = program.display();
            problems.push(if command.fallback() == Some(program) {
                Problem::new(
                    format!(
                        "the users whom nsswarm does not serve get no keys from {shown}: {cause}"
                    ),
                    "mend that, or run `nsswarm enable` again without --keep-fallback",
                )
            } else if command.is_sssds() {
                Problem::new(
                    format!("sshd asks sssd for keys, and gets none from {shown}: {cause}"),
                    "mend that, or run `nsswarm enable` with ssh_keys = true under [accounts]",
                )
            } else {
                Problem::new(
                    format!("sshd gets no keys from {shown}: {cause}"),
                    format!("mend that, or change {COMMAND} in sshd's configuration"),
                )
            });
        }
    }
    problems
}

fn check_answers(program: &Path, user: Option<&str>) -> anyhow::Result<()> {
    check_program(program)?;
    program::check_user(program, user)?;
    if program.ends_with(SSSD_COMMAND) {
        let connection = client::open(SSSD_SOCKET.as_ref(), Duration::from_secs(2));
        anyhow::ensure!(connection.is_ok(), "sssd's service ssh is not running");
    }
    Ok(())
}

/// What keeps a login by key from being answered from local data.
pub(crate) fn examine(config: &Config) -> Option<Problem> {
    let serves_keys = config.accounts.ssh_keys;
    if serves_keys && let Err(problem) = check_served(config) {
        return Some(problem);
    }
    // Only root may read sshd's configuration on some systems.
    let sshd = SshdConfig::read(Version::Present).ok()?;
    let commands = sshd.key_commands();
    let is_taken_over = sshd.files.iter().any(MarkedFile::is_changed);
    let has_fallback = commands.iter().any(|command| command.fallback().is_some());
    let keeps_sssd = Nsswitch::load().is_ok_and(|nsswitch| nsswitch.reaches_here("passwd", "sss"));

    let (message, cure) = if commands.iter().any(KeyCommand::is_sssds) {
        let cure = if serves_keys {
            "run `nsswarm enable`"
        } else {
            "set ssh_keys = true under [accounts], and run `nsswarm reload` and `nsswarm enable`"
        };
        let waits = "sshd asks sssd for keys, so a login by key waits for the directory";
        (waits, cure)
    } else if is_taken_over && !serves_keys {
        (
            "sshd asks nsswarm for keys, and none are served",
            "set ssh_keys = true under [accounts], or run `nsswarm enable` to hand that back to sssd",
        )
    } else if is_taken_over && keeps_sssd && !has_fallback {
        (
            "the users whom only sssd knows get no SSH keys",
            "run `nsswarm enable --keep-fallback` again",
        )
    } else if serves_keys {
        return check_asked(&sshd, &program());
    } else {
        return None;
    };
    Some(Problem::new(message, cure))
}

/// Whether this host has an sshd that consults no PAM stack, as is sshd's default.
pub(crate) fn skips_pam() -> bool {
    let sshd = SshdConfig::read(Version::Present);
    sshd.is_ok_and(|sshd| !sshd.files.is_empty() && sshd.uses_pam != Some(true))
}

/// Whether sshd takes keys from sssd, or did before `enable`.
pub(crate) fn asks_sssd() -> bool {
    let commands = key_commands(Version::BeforeEnable);
    commands.iter().any(KeyCommand::is_sssds)
}

/// There are none if the caller may not read sshd's configuration.
fn key_commands(version: Version) -> Vec<KeyCommand> {
    match SshdConfig::read(version) {
        Ok(sshd) => sshd.key_commands(),
        Err(_) => Vec::new(),
    }
}

fn take_over(file: &mut MarkedFile, program: &Path, keep_fallback: bool) {
    for (index, line) in file.lines.iter().enumerate() {
        let old = config::value(line, COMMAND).unwrap_or_default();
        let words = config::words(&old);
        let is_sssds = |program: &String| Path::new(program).ends_with(SSSD_COMMAND);
        if !words.first().is_some_and(is_sssds) {
            continue;
        }
        let mut new = command_line(program);
        if keep_fallback {
            new += &format!(" -- {old}");
            // sshd adds the user's name only to a command with no arguments.
            if words.len() == 1 {
                new += " %u";
            }
        }
        let indent = &line[..line.len() - line.trim_ascii_start().len()];
        let new = [indent, new.as_bytes()].concat();
        file.replacements.insert(index, new);
    }
}

fn command_line(program: &Path) -> String {
    format!("{COMMAND} {} {SUBCOMMAND} %u", program.display())
}

/// Says so if this host has an sshd, and it asks neither sssd nor us.
fn check_asked(sshd: &SshdConfig, program: &Path) -> Option<Problem> {
    let is_known = |command: &KeyCommand| command.is_sssds() || command.is_ours();
    if sshd.files.is_empty() || sshd.key_commands().iter().any(is_known) {
        return None;
    }
    let line = command_line(program);
    let place = config::place_for_settings();
    Some(Problem::new(
        "SSH keys are served, and sshd asks neither sssd nor nsswarm for them",
        format!(
            "to use these keys, put `{line}` and `{COMMAND_USER} nsswarm` {place}, and reload sshd"
        ),
    ))
}

fn program() -> PathBuf {
    match std::env::current_exe() {
        Ok(running) if !Path::new(PROGRAM).exists() => running,
        _ => PROGRAM.into(),
    }
}

/// Whether sshd would get keys from `program`, which is this one.
fn check_ready(config: &Config, program: &Path) -> Result<(), Problem> {
    check_served(config)?;
    check_program(program).map_err(|cause| {
        Problem::new(
            format!("sshd does not ask nsswarm for keys, since {cause}"),
            format!(
                "install the program as {PROGRAM}, for root alone to change, and run this again"
            ),
        )
    })
}

/// Without keys to give, taking the command over would lock their owners out. A node with no data
/// at all, such as an image, is taken at its configuration's word.
fn check_served(config: &Config) -> Result<(), Problem> {
    let has_data = paths::live_snapshot().exists() || paths::store().exists();
    let may_have_keys = |source: &SourceConfig| match source.kind {
        Source::Ldap(_) | Source::Bundle(_) => true,
        Source::Site => Path::new(SITE_FOLDER).exists(),
        Source::Nis(_) | Source::Files(_) => false,
    };
    let cure = if !config.sources.iter().any(may_have_keys) {
        "keys come only from LDAP and from site.d, so remove ssh_keys from [accounts]"
    } else if has_data && !paths::live_sidecar(Sidecar::SshKeys).exists() {
        "reload nsswarm, on a bundle's head too, and run `nsswarm enable` again"
    } else {
        return Ok(());
    };
    let message = "ssh_keys is set, and no SSH keys are served";
    Err(Problem::new(message, cure))
}
