//! Hands sshd's `AuthorizedKeysCommand` from sssd to `nsswarm ssh-keys`, and back.
//!
//! Only a line that names sssd's command is replaced. To add one would let in keys that this node
//! never took.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nsswarm_core::config::{Config, Source};
use nsswarm_core::{Sidecar, paths};

use super::marked::{EditReport, Edits, MarkedFile, Problem};

const FOLDER: &str = "/etc/ssh";
const CONFIG: &str = "/etc/ssh/sshd_config";
const SERVICES: &[&str] = &["sshd", "ssh"];
const KEYWORD: &str = "AuthorizedKeysCommand";
const SSSD_COMMAND: &str = "sss_ssh_authorizedkeys";
/// Where the packages install this program. The path outlasts the copy that `enable` may have been
/// run from.
const PROGRAM: &str = "/usr/sbin/nsswarm";

/// Takes the command over if keys are served, and hands it back if they no longer are.
pub fn enable(config: &Config, dry_run: bool) -> anyhow::Result<EditReport> {
    if !config.accounts.ssh_keys {
        return disable(dry_run);
    }
    let mut files = files()?;
    let program = program();
    let mut edits = Edits::default();
    if let Err(problem) = check_served(config).and_then(|()| check_ownership(&program)) {
        // The files stay as they are, since sssd may be gone by now.
        edits.problems.push(problem);
    } else {
        for file in &mut files {
            take_over(file, &program);
        }
        edits.problems.extend(check_asked(&files, &program));
        edits.files = files;
    }
    edits.apply(SERVICES, dry_run)
}

/// Undoes the edits of `enable`.
pub fn disable(dry_run: bool) -> anyhow::Result<EditReport> {
    let (files, problems) = (files()?, Vec::new());
    Edits { files, problems }.apply(SERVICES, dry_run)
}

/// What keeps a login by key from being answered from local data.
pub(crate) fn examine(config: &Config) -> Vec<Problem> {
    if config.accounts.ssh_keys
        && let Err(problem) = check_served(config)
    {
        return vec![problem];
    }
    // Only root may read sshd's configuration on some systems.
    let files = files().unwrap_or_default();
    let is_taken_over = files.iter().any(MarkedFile::is_changed);
    let asks_sssd = !is_taken_over && names_sssd(&files);
    let waits = "sshd asks sssd for keys, so a login by key waits for the directory";
    let (message, cure) = match config.accounts.ssh_keys {
        true if asks_sssd => (waits, "run `nsswarm enable` again"),
        true => return Vec::from_iter(check_asked(&files, &program())),
        false if asks_sssd => (
            waits,
            "set ssh_keys = true under [accounts], and run `nsswarm enable` again",
        ),
        false if is_taken_over => (
            "sshd asks nsswarm for keys, and none are served",
            "set ssh_keys = true under [accounts], or run `nsswarm enable` to hand that back to sssd",
        ),
        false => return Vec::new(),
    };
    vec![Problem::new(message, cure)]
}

/// Whether sshd takes keys from sssd, or did before `enable`.
pub(crate) fn asks_sssd() -> bool {
    names_sssd(&files().unwrap_or_default())
}

fn names_sssd(files: &[MarkedFile]) -> bool {
    let mut lines = files.iter().flat_map(|file| &file.lines);
    lines.any(|line| runs_sssd(line))
}

fn runs_sssd(line: &[u8]) -> bool {
    let is_sssd = |program: &String| Path::new(program).ends_with(SSSD_COMMAND);
    arguments(line, KEYWORD).first().is_some_and(is_sssd)
}

fn take_over(file: &mut MarkedFile, program: &Path) {
    for (index, line) in file.lines.iter().enumerate() {
        if runs_sssd(line) {
            let indent = &line[..line.len() - line.trim_ascii_start().len()];
            let new = [indent, command_line(program).as_bytes()].concat();
            file.replacements.insert(index, new);
        }
    }
}

fn command_line(program: &Path) -> String {
    format!("{KEYWORD} {} ssh-keys %u", program.display())
}

/// Says so if this host has an sshd, and no line of it names sssd or us.
fn check_asked(files: &[MarkedFile], program: &Path) -> Option<Problem> {
    let lines = files.iter().flat_map(|file| &file.lines);
    let mut subcommands = lines.filter_map(|line| arguments(line, KEYWORD).into_iter().nth(1));
    if files.is_empty() || names_sssd(files) || subcommands.any(|word| word == "ssh-keys") {
        return None;
    }
    let line = command_line(program);
    Some(Problem::new(
        "SSH keys are served, and sshd asks neither sssd nor nsswarm for them",
        format!("to let them in, put `{line}` and `{KEYWORD}User nsswarm` at the top of {CONFIG}"),
    ))
}

fn program() -> PathBuf {
    match std::env::current_exe() {
        Ok(running) if !Path::new(PROGRAM).exists() => running,
        _ => PROGRAM.into(),
    }
}

/// Without keys to give, taking the command over would lock their owners out. A node with no data
/// at all, such as an image, is taken at its configuration's word.
fn check_served(config: &Config) -> Result<(), Problem> {
    let has_data = paths::live_snapshot().exists() || paths::store().exists();
    let cure = match config.source {
        Source::Nis(_) | Source::Files(_) => {
            "keys come only from LDAP, so remove ssh_keys from [accounts]"
        }
        _ if has_data && !paths::live_sidecar(Sidecar::SshKeys).exists() => {
            "reload nsswarm, on a bundle's head too, and run `nsswarm enable` again"
        }
        _ => return Ok(()),
    };
    let message = "ssh_keys is set, and no SSH keys are served";
    Err(Problem::new(message, cure))
}

/// sshd refuses a command that anybody but root could replace, and every key from the directory
/// would then fail.
fn check_ownership(program: &Path) -> Result<(), Problem> {
    let real = program.canonicalize().unwrap_or_else(|_| program.into());
    for path in real.ancestors() {
        if !fs::metadata(path).is_ok_and(|about| about.uid() == 0 && about.mode() & 0o022 == 0) {
            let path = path.display();
            return Err(Problem::new(
                format!(
                    "sshd does not ask nsswarm for keys, since others than root may write to {path}"
                ),
                format!(
                    "install the program as {PROGRAM}, for root alone to change, and run this again"
                ),
            ));
        }
    }
    Ok(())
}

/// The words after `keyword`. There are none unless the line sets that.
fn arguments(line: &[u8], keyword: &str) -> Vec<String> {
    const SEPARATORS: [char; 3] = [' ', '\t', '='];
    let line = String::from_utf8_lossy(line);
    let rest = match line.trim_ascii_start().split_once(SEPARATORS) {
        Some((first, rest)) if first.eq_ignore_ascii_case(keyword) => rest,
        _ => "",
    };
    let words = rest.trim_start_matches(SEPARATORS).split_ascii_whitespace();
    let unquoted = words.map(|word| word.trim_matches(['"', '\'']).to_owned());
    unquoted.collect()
}

/// sshd's configuration file and all that it includes.
fn files() -> anyhow::Result<Vec<MarkedFile>> {
    let mut files: Vec<MarkedFile> = Vec::new();
    let mut waiting = vec![PathBuf::from(CONFIG)];
    while let Some(path) = waiting.pop() {
        let path = path.canonicalize().unwrap_or(path);
        if files.iter().any(|file| file.path == path) {
            continue;
        }
        let Some(file) = MarkedFile::open(&path)? else {
            continue;
        };
        for line in &file.lines {
            for pattern in arguments(line, "Include") {
                waiting.extend(matching(&Path::new(FOLDER).join(pattern)));
            }
        }
        files.push(file);
    }
    Ok(files)
}

/// The paths that a pattern stands for. Its last part may hold one `*`.
fn matching(pattern: &Path) -> Vec<PathBuf> {
    let name = pattern.file_name().unwrap_or_default().to_string_lossy();
    let (Some((start, end)), Some(folder)) = (name.split_once('*'), pattern.parent()) else {
        return vec![pattern.to_owned()];
    };
    crate::files::list(folder, |name| {
        let rest = name.strip_prefix(start);
        !name.starts_with('.') && rest.is_some_and(|rest| rest.ends_with(end))
    })
}
