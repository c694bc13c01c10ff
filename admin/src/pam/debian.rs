//! Places our lines by pam-auth-update, which builds /etc/pam.d/common-* from profiles.
//!
//! The profiles depend on the host, so `enable` writes them and the package ships none:
//!
//! - `nsswarm` decides, and marks a login that went through the auth phase.
//! - `sss-nsswarm` or `ldap-nsswarm` holds the bypass. It has the old profile's priority, and of
//!   two profiles with one priority the greater name comes first, so its line stands right above
//!   the old lines.
//! - A padding profile has that priority too, and the name that sorts just below the old profile's,
//!   so its lines stand right below the old lines. If their package is removed, the bypass passes
//!   over the padding in their place, and never over a line that matters.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, bail, ensure};

use super::line::{Line, Phase};
use super::{FOLDER, MODULE, Plan, Treatment, edit};
use crate::files::{self, text_of};

const PROGRAM: &str = "/usr/sbin/pam-auth-update";
const PROFILES: &str = "/usr/share/pam-configs";
/// Where pam-auth-update records what it last wrote.
const ACCOUNT_RECORD: &str = "/var/lib/pam/account";
const COMMON_ACCOUNT: &str = "/etc/pam.d/common-account";
/// Above that of every profile that a distribution ships.
const FIRST_PRIORITY: &str = "Priority: 4096\n";

/// Whether pam-auth-update has written this host's stacks.
pub(crate) fn is_in_use() -> bool {
    let has_markers = text_of(COMMON_ACCOUNT).contains("# end of pam-auth-update config");
    has_markers && Path::new(PROGRAM).exists() && Path::new(ACCOUNT_RECORD).exists()
}

/// One of our files in /usr/share/pam-configs.
pub(super) struct Profile {
    name: String,
    text: String,
    /// The lines that it adds to the stacks, each with its phase.
    pub(super) lines: Vec<String>,
}

impl Profile {
    /// `position` holds the fields that say where in the stacks the lines go.
    fn new(name: String, title: &str, position: &str) -> Self {
        let text = format!("Name: nsswarm: {title}\nDefault: no\n{position}");
        let lines = Vec::new();
        Self { name, text, lines }
    }

    /// Gives lines to a phase. `kind` is Primary or Additional.
    fn add(&mut self, phase: Phase, kind: &str, lines: &[String]) {
        if !lines.is_empty() {
            self.text += &format!("{0}-Type: {kind}\n{0}:\n", phase.title());
        }
        for line in lines {
            self.text += &format!("\t{line}\n");
            self.lines
                .extend(edit::own_lines(&format!("{phase} {line}")));
        }
    }

    fn path(&self) -> PathBuf {
        Path::new(PROFILES).join(&self.name)
    }
}

/// The lines of each field in a profile's text.
fn parse_fields(text: &str) -> BTreeMap<&str, Vec<&str>> {
    let mut fields: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
    let mut field = "";
    for line in text.lines() {
        let mut value = line.trim();
        if let Some((key, rest)) = line.split_once(':')
            && !key.contains(char::is_whitespace)
        {
            field = key.trim_end_matches("-Final");
            value = rest.trim();
        }
        if !value.is_empty() {
            fields.entry(field).or_default().push(value);
        }
    }
    fields
}

/// The bypass and the padding for another package's profile, if it calls an old module that may be
/// bypassed.
fn profiles_around(old: &str, plan: &Plan) -> Option<[Profile; 2]> {
    let text = text_of(Path::new(PROFILES).join(old));
    let fields = parse_fields(&text);
    let field = |key: &str| fields.get(key).cloned().unwrap_or_default();
    let priority: i64 = field("Priority").concat().parse().unwrap_or(0);
    let mut position = format!("Priority: {priority}\n");
    if fields.contains_key("Session-Interactive-Only") {
        position += "Session-Interactive-Only: yes\n";
    }

    let title = format!("logins without a password bypass {old}");
    let mut bypass = Profile::new(format!("{old}-nsswarm"), &title, &position);
    let title = format!("keeps the bypass harmless if {old} is removed");
    let name = format!("{}-padding-nsswarm", just_below(old));
    let mut padding = Profile::new(name, &title, &position);
    for phase in [Phase::Account, Phase::Session] {
        let lines = field(phase.title());
        let is_primary = field(&format!("{}-Type", phase.title())).concat() == "Primary";
        if !is_primary && may_be_bypassed(&lines, plan) {
            bypass.add(phase, "Additional", &[edit::bypass(lines.len())]);
        }
        padding.add(phase, "Additional", &vec![edit::padding(); lines.len()]);
    }
    (!bypass.lines.is_empty()).then_some([bypass, padding])
}

/// A name that sorts below `name`, and above every other that a profile is likely to have: `ssrzz`
/// for `sss`.
fn just_below(name: &str) -> String {
    let mut bytes = name.as_bytes().to_vec();
    if let Some(last) = bytes.last_mut() {
        *last = last.saturating_sub(1);
    }
    format!("{}zz", String::from_utf8_lossy(&bytes))
}

/// Whether these lines call an old module that may be bypassed, and nothing else that matters.
fn may_be_bypassed(lines: &[&str], plan: &Plan) -> bool {
    let mut has_old_module = false;
    for line in lines {
        let Line::Call(call) = Line::parse(line) else {
            return false;
        };
        if *plan.treatment(call.module()) == Treatment::Bypassed {
            has_old_module = true;
        } else if call.module() != "pam_localuser.so" {
            return false;
        }
    }
    has_old_module
}

fn is_ours(profile: &str) -> bool {
    profile == "nsswarm" || profile.ends_with("-nsswarm")
}

/// Our profiles for this host.
pub(super) fn profiles(plan: &Plan) -> Vec<Profile> {
    let account = edit::disabled(text_of(COMMON_ACCOUNT).as_bytes());
    let lines = edit::decision(&String::from_utf8_lossy(&account), plan);
    let mut decision = Profile::new("nsswarm".to_owned(), "who may log in", FIRST_PRIORITY);
    decision.add(Phase::Account, "Primary", &lines);

    let mut profiles = Vec::new();
    for line in text_of(ACCOUNT_RECORD).lines() {
        if let Some(name) = line.strip_prefix("Module: ").filter(|name| !is_ours(name)) {
            profiles.extend(profiles_around(name, plan).into_iter().flatten());
        }
    }
    if !profiles.is_empty() {
        decision.add(Phase::Auth, "Additional", &[edit::mark()]);
    }
    profiles.insert(0, decision);
    profiles
}

/// Whether just these profiles are written, and pam-auth-update has them turned on.
pub(super) fn are_in_force(profiles: &[Profile]) -> bool {
    let record = text_of(ACCOUNT_RECORD);
    let is_in_force = |profile: &Profile| {
        let is_on = record.contains(&format!("Module: {}\n", profile.name));
        is_on && text_of(profile.path()) == profile.text
    };
    own_profile_files().len() == profiles.len()
        && profiles.iter().all(is_in_force)
        && text_of(COMMON_ACCOUNT).contains(MODULE)
}

fn own_profile_files() -> Vec<PathBuf> {
    files::list(PROFILES, is_ours)
}

/// Writes the profiles and has pam-auth-update build the stacks. An error may leave them half
/// built.
pub(super) fn place(profiles: &[Profile]) -> anyhow::Result<()> {
    for path in own_profile_files() {
        files::remove(&path)?;
    }
    let mut arguments = vec!["--enable"];
    for profile in profiles {
        files::write(&profile.path(), profile.text.as_bytes())?;
        arguments.push(&profile.name);
    }
    update(&arguments)?;
    // It also exits with 0 when it has done nothing.
    ensure!(
        are_in_force(profiles),
        "pam-auth-update leaves {FOLDER}/common-* alone, since they were edited by hand"
    );
    Ok(())
}

/// Takes our lines out of every file in /etc/pam.d, and returns them. A dry run only returns them.
pub fn take_out(dry_run: bool) -> anyhow::Result<Vec<String>> {
    let mut files = files::list(FOLDER, |_| true);
    // A link leads to another of these files, or to one of authselect's.
    files.retain(|path| !path.is_symlink());
    let own_lines = |path| edit::own_lines(&text_of(path));
    let lines = files.iter().flat_map(own_lines).collect();
    if dry_run {
        return Ok(lines);
    }
    let profiles = own_profile_files();
    for path in &profiles {
        files::remove(path)?;
    }
    if !profiles.is_empty() {
        // The module is about to be deleted. So if this fails, or leaves edited files alone, the
        // lines go below.
        let _ = update(&[]);
    }
    for path in &files {
        let Ok(old) = fs::read(path) else { continue };
        let new = edit::disabled(&old);
        if new != old {
            files::write(path, &new)?;
        }
    }
    Ok(lines)
}

fn update(arguments: &[&str]) -> anyhow::Result<()> {
    let output = Command::new(PROGRAM)
        .arg("--package")
        .args(arguments)
        .stdin(Stdio::null())
        .env("DEBIAN_FRONTEND", "noninteractive")
        .env_remove("DEBIAN_HAS_FRONTEND")
        .output()
        .with_context(|| format!("cannot run {PROGRAM}"))?;
    if !output.status.success() {
        let complaint = String::from_utf8_lossy(&output.stderr);
        bail!("pam-auth-update failed: {}", complaint.trim());
    }
    Ok(())
}
