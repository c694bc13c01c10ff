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
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, ensure};

use super::line::{Line, Phase};
use super::{FOLDER, MODULE, Plan, Treatment, edit};
use crate::files::{self, text_of};

const PROGRAM: &str = "/usr/sbin/pam-auth-update";
const PROFILES: &str = "/usr/share/pam-configs";
/// Where pam-auth-update records what it last wrote.
const ACCOUNT_RECORD: &str = "/var/lib/pam/account";
const COMMON_ACCOUNT: &str = "/etc/pam.d/common-account";
/// The profiles that pam-auth-update has been offered. It turns on any other that is a default.
const SEEN: &str = "/var/lib/pam/seen";
/// How the part of a file begins that pam-auth-update writes. An admin's lines may stand above it.
pub(super) const BLOCK_START: &str = "# here are the per-package modules";
/// Above that of every profile that a distribution ships.
const FIRST_PRIORITY: &str = "Priority: 4096\n";

/// Whether pam-auth-update has written this host's stacks, and our lines if they have any.
pub(crate) fn is_in_use() -> bool {
    let account = text_of(COMMON_ACCOUNT);
    let has_markers = account.contains("# end of pam-auth-update config");
    let has_plain_edits = own_profile_files().is_empty() && !edit::own_lines(&account).is_empty();
    has_markers
        && !has_plain_edits
        && Path::new(PROGRAM).exists()
        && Path::new(ACCOUNT_RECORD).exists()
}

/// One of our files in /usr/share/pam-configs.
pub(super) struct Profile {
    name: String,
    text: String,
    /// The lines that it adds to the stacks, each with its phase.
    lines: Vec<String>,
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
            bypass.add(phase, "Additional", &[edit::bypass(lines.len(), plan)]);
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
    let lines = edit::decision_for(&text_of(COMMON_ACCOUNT), plan);
    let mut decision = Profile::new("nsswarm".to_owned(), "who may log in", FIRST_PRIORITY);
    decision.add(Phase::Account, "Primary", &lines);

    let mut profiles = Vec::new();
    for line in text_of(ACCOUNT_RECORD).lines() {
        if let Some(name) = line.strip_prefix("Module: ").filter(|name| !is_ours(name)) {
            profiles.extend(profiles_around(name, plan).into_iter().flatten());
        }
    }
    if !profiles.is_empty() {
        decision.add(Phase::Auth, "Additional", &[edit::mark(plan)]);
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

/// What placing these profiles changes in the shared files, for the admin to read.
pub(super) fn changes(profiles: &[Profile]) -> Vec<String> {
    let mut changes = Vec::new();
    for phase in Phase::ALL {
        let path = format!("{FOLDER}/common-{phase}");
        let text = text_of(&path);
        let (_, block) = text.split_once(BLOCK_START).unwrap_or_default();
        let mut new = Vec::from_iter(profiles.iter().flat_map(|profile| profile.lines.clone()));
        new.retain(|line| line.starts_with(&phase.to_string()));
        let differences = edit::differences(&edit::own_lines(block), &new);
        if !differences.is_empty() {
            changes.push(format!("{path}, by pam-auth-update:"));
            changes.extend(differences);
        }
    }
    if changes.is_empty() {
        changes.push(format!("{PROFILES}: nsswarm's profiles, written anew"));
    }
    changes
}

pub(super) fn own_profile_files() -> Vec<PathBuf> {
    files::list(PROFILES, is_ours)
}

fn remove_profiles() -> anyhow::Result<()> {
    own_profile_files()
        .iter()
        .try_for_each(|path| files::remove(path))
}

/// Writes the profiles and has pam-auth-update build the stacks. False if it leaves them alone, as
/// it does once somebody has edited them; there is then no profile of ours.
pub(super) fn place(profiles: &[Profile]) -> anyhow::Result<bool> {
    remove_profiles()?;
    let mut arguments = vec!["--enable"];
    for profile in profiles {
        files::write(&profile.path(), profile.text.as_bytes())?;
        arguments.push(&profile.name);
    }
    let is_placed = update(&arguments)? && are_in_force(profiles);
    if !is_placed {
        remove_profiles()?;
    }
    Ok(is_placed)
}

/// Removes our profiles. Their lines stay if pam-auth-update fails, or leaves edited files alone.
pub(super) fn take_out() -> anyhow::Result<()> {
    if !own_profile_files().is_empty() {
        remove_profiles()?;
        let _ = update(&[]);
    }
    Ok(())
}

/// Runs pam-auth-update, with the profiles hidden that other packages have yet to apply. False if it
/// found the stacks edited.
fn update(arguments: &[&str]) -> anyhow::Result<bool> {
    let seen = text_of(SEEN);
    let is_unseen = |name: &str| !is_ours(name) && seen.lines().all(|line| line != name);
    let mut hidden = String::new();
    for path in files::list(PROFILES, is_unseen) {
        hidden += &format!("{}\n", path.file_name().unwrap_or_default().display());
    }
    if hidden.is_empty() {
        return run(arguments);
    }
    files::write(SEEN.as_ref(), (seen + &hidden).as_bytes())?;
    let result = run(arguments);
    let seen = text_of(SEEN);
    let is_kept = |line: &&str| hidden.split_inclusive('\n').all(|name| name != *line);
    let kept = String::from_iter(seen.split_inclusive('\n').filter(is_kept));
    files::write(SEEN.as_ref(), kept.as_bytes())?;
    result
}

fn run(arguments: &[&str]) -> anyhow::Result<bool> {
    let output = Command::new(PROGRAM)
        .arg("--package")
        .args(arguments)
        .stdin(Stdio::null())
        .env("DEBIAN_FRONTEND", "noninteractive")
        .env_remove("DEBIAN_HAS_FRONTEND")
        .output()
        .with_context(|| format!("cannot run {PROGRAM}"))?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(
        output.status.success(),
        "pam-auth-update failed: {}",
        complaint.trim()
    );
    // It exits with 0 then too.
    Ok(!complaint.contains("Local modifications"))
}
