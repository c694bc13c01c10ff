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

use anyhow::{Context, ensure};

use super::line::{self, Body, Phase};
use super::{FOLDER, MODULE, Plan, Treatment, edit};
use crate::files::{self, text_of};

const PROGRAM: &str = "/usr/sbin/pam-auth-update";
const PROFILES: &str = "/usr/share/pam-configs";
/// Where pam-auth-update records what it last wrote.
const RECORDS: &str = "/var/lib/pam";
const COMMON_ACCOUNT: &str = "/etc/pam.d/common-account";
/// Above that of every profile that a distribution ships.
const FIRST_PRIORITY: i64 = 4096;

/// Whether pam-auth-update has written this host's stacks.
pub(crate) fn is_in_use() -> bool {
    let has_markers = text_of(COMMON_ACCOUNT).contains("# end of pam-auth-update config");
    has_markers && Path::new(PROGRAM).exists() && Path::new(RECORDS).join("account").exists()
}

/// The lines that a profile gives to one phase.
struct Block {
    phase: Phase,
    is_primary: bool,
    lines: Vec<String>,
}

/// A file of /usr/share/pam-configs.
pub(crate) struct Profile {
    name: String,
    title: String,
    priority: i64,
    is_interactive_only: bool,
    blocks: Vec<Block>,
}

impl Profile {
    fn parse(name: &str, text: &str) -> Self {
        let mut fields: BTreeMap<&str, Vec<String>> = BTreeMap::new();
        let mut field = "";
        for line in text.lines() {
            let mut value = line;
            if let Some((key, rest)) = line.split_once(':')
                && !key.contains(char::is_whitespace)
            {
                field = key.trim_end_matches("-Final");
                value = rest;
            }
            if !value.trim().is_empty() {
                fields
                    .entry(field)
                    .or_default()
                    .push(value.trim().to_owned());
            }
        }
        let word = |key: &str| {
            fields
                .get(key)
                .map(|lines| lines.concat())
                .unwrap_or_default()
        };
        let blocks = Phase::ALL.map(|phase| Block {
            phase,
            is_primary: word(&format!("{}-Type", field_name(phase))) == "Primary",
            lines: fields.get(field_name(phase)).cloned().unwrap_or_default(),
        });
        Self {
            name: name.to_owned(),
            title: word("Name"),
            priority: word("Priority").parse().unwrap_or(0),
            is_interactive_only: fields.contains_key("Session-Interactive-Only"),
            blocks: blocks.into(),
        }
    }

    fn text(&self) -> String {
        let mut text = format!(
            "Name: {}\nDefault: no\nPriority: {}\n",
            self.title, self.priority
        );
        if self.is_interactive_only {
            text += "Session-Interactive-Only: yes\n";
        }
        for block in self.blocks.iter().filter(|block| !block.lines.is_empty()) {
            let field = field_name(block.phase);
            let kind = if block.is_primary {
                "Primary"
            } else {
                "Additional"
            };
            text += &format!(
                "{field}-Type: {kind}\n{field}:\n\t{}\n",
                block.lines.join("\n\t")
            );
        }
        text
    }

    /// The profile that bypasses this one's lines, if they call an old module that may be bypassed.
    fn bypass(&self, plan: &Plan) -> Option<Self> {
        let mut blocks = Vec::new();
        for block in &self.blocks {
            if block.phase != Phase::Auth && block.may_be_bypassed(plan) {
                blocks.push(Block {
                    phase: block.phase,
                    is_primary: false,
                    lines: vec![edit::bypass(block.lines.len())],
                });
            }
        }
        if blocks.is_empty() {
            return None;
        }
        Some(Self {
            name: format!("{}-nsswarm", self.name),
            title: format!("nsswarm: logins without a password bypass {}", self.name),
            priority: self.priority,
            is_interactive_only: self.is_interactive_only,
            blocks,
        })
    }

    /// The profile with one line that does nothing for each line of this one that may be bypassed.
    fn padding(&self) -> Self {
        let blocks = [Phase::Account, Phase::Session].map(|phase| Block {
            phase,
            is_primary: false,
            lines: vec![edit::padding(); self.blocks[phase as usize].lines.len()],
        });
        Self {
            name: format!("{}-padding-nsswarm", just_below(&self.name)),
            title: format!(
                "nsswarm: keeps the bypass harmless if {} is removed",
                self.name
            ),
            priority: self.priority,
            is_interactive_only: self.is_interactive_only,
            blocks: blocks.into(),
        }
    }
}

/// A name that sorts below `name`, and above every other that a profile is likely to have: `ssrzz`
/// for `sss`.
fn just_below(name: &str) -> String {
    let mut bytes = name.as_bytes().to_vec();
    if let Some(last) = bytes.last_mut() {
        *last -= 1;
    }
    format!("{}zz", String::from_utf8_lossy(&bytes))
}

impl Block {
    fn may_be_bypassed(&self, plan: &Plan) -> bool {
        let mut has_old_module = false;
        for line in &self.lines {
            match Body::parse(line) {
                Body::Call(call) if *plan.treatment_of(call.module()) == Treatment::Bypassed => {
                    has_old_module = true
                }
                Body::Call(call) if call.module() == "pam_localuser.so" => {}
                _ => return false,
            }
        }
        has_old_module && !self.is_primary
    }
}

fn field_name(phase: Phase) -> &'static str {
    match phase {
        Phase::Auth => "Auth",
        Phase::Account => "Account",
        Phase::Session => "Session",
    }
}

fn is_ours(profile: &str) -> bool {
    profile == "nsswarm" || profile.ends_with("-nsswarm")
}

/// The other packages' profiles that have lines in the account phase.
fn enabled_profiles() -> Vec<Profile> {
    let records = text_of(Path::new(RECORDS).join("account"));
    let names = records
        .lines()
        .filter_map(|line| line.strip_prefix("Module: "));
    let others = names.filter(|name| !is_ours(name));
    others
        .map(|name| Profile::parse(name, &text_of(Path::new(PROFILES).join(name))))
        .collect()
}

/// Our profiles for this host.
pub(crate) fn profiles(plan: &Plan) -> Vec<Profile> {
    let mut profiles = Vec::new();
    for old in enabled_profiles() {
        if let Some(bypass) = old.bypass(plan) {
            profiles.extend([bypass, old.padding()]);
        }
    }

    let account = edit::disabled(text_of(COMMON_ACCOUNT).as_bytes());
    let account_lines = line::parse(&String::from_utf8_lossy(&account), Phase::Account);
    let mut blocks = vec![Block {
        phase: Phase::Account,
        is_primary: true,
        lines: edit::decision(&account_lines, plan),
    }];
    if !profiles.is_empty() {
        blocks.push(Block {
            phase: Phase::Auth,
            is_primary: false,
            lines: vec![edit::mark()],
        });
    }
    let decision = Profile {
        name: "nsswarm".to_owned(),
        title: "nsswarm: who may log in".to_owned(),
        priority: FIRST_PRIORITY,
        is_interactive_only: false,
        blocks,
    };
    profiles.insert(0, decision);
    profiles
}

/// The lines that the profiles add to the stacks.
pub(crate) fn lines(profiles: &[Profile]) -> Vec<String> {
    let mut text = String::new();
    for block in profiles.iter().flat_map(|profile| &profile.blocks) {
        for line in &block.lines {
            text += &format!("{} {line}\n", block.phase);
        }
    }
    edit::own_lines(&text)
}

/// Whether just these profiles are written, and pam-auth-update has them turned on.
pub(crate) fn are_in_force(profiles: &[Profile]) -> bool {
    let records = text_of(Path::new(RECORDS).join("account"));
    let is_in_force = |profile: &Profile| {
        let is_on = records.contains(&format!("Module: {}\n", profile.name));
        is_on && text_of(Path::new(PROFILES).join(&profile.name)) == profile.text()
    };
    own_profile_files().len() == profiles.len()
        && profiles.iter().all(is_in_force)
        && text_of(COMMON_ACCOUNT).contains(MODULE)
}

fn own_profile_files() -> Vec<PathBuf> {
    files::list(PROFILES, is_ours)
}

/// All the files that `place` may change, as they were.
pub struct Backup(Vec<(PathBuf, Vec<u8>)>);

impl Backup {
    pub(crate) fn take() -> anyhow::Result<Self> {
        let stacks = files::list(FOLDER, |name| name.starts_with("common-"));
        let mut files = Vec::new();
        for path in [stacks, files::list(RECORDS, |_| true), own_profile_files()].concat() {
            let bytes =
                fs::read(&path).with_context(|| format!("cannot read {}", path.display()))?;
            files.push((path, bytes));
        }
        Ok(Self(files))
    }

    pub fn restore(&self) -> anyhow::Result<()> {
        for path in own_profile_files() {
            if self.0.iter().all(|(saved, _)| *saved != path) {
                files::remove(&path)?;
            }
        }
        for (path, bytes) in &self.0 {
            if fs::read(path).ok().as_ref() != Some(bytes) {
                files::write(path, bytes, path)?;
            }
        }
        Ok(())
    }
}

/// Writes the profiles and has pam-auth-update build the stacks. After an error, restore a
/// `Backup`.
pub(crate) fn place(profiles: &[Profile]) -> anyhow::Result<()> {
    for path in own_profile_files() {
        files::remove(&path)?;
    }
    let mut arguments = vec!["--enable"];
    for profile in profiles {
        let path = Path::new(PROFILES).join(&profile.name);
        files::write(&path, profile.text().as_bytes(), &path)?;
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
    let lines = files
        .iter()
        .flat_map(|path| edit::own_lines(&text_of(path)))
        .collect();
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
            files::write(path, &new, path)?;
        }
    }
    Ok(lines)
}

fn update(arguments: &[&str]) -> anyhow::Result<()> {
    let mut command = Command::new(PROGRAM);
    command
        .arg("--package")
        .args(arguments)
        .stdin(Stdio::null());
    command
        .env("DEBIAN_FRONTEND", "noninteractive")
        .env_remove("DEBIAN_HAS_FRONTEND");
    let output = command
        .output()
        .with_context(|| format!("cannot run {PROGRAM}"))?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(
        output.status.success(),
        "pam-auth-update failed: {}",
        complaint.trim()
    );
    Ok(())
}
