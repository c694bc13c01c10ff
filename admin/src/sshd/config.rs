//! Reads sshd's configuration, with its includes and its `Match` blocks: see sshd_config(5).

use std::path::{Path, PathBuf};

use crate::marked::MarkedFile;

/// Where a relative `Include` starts.
const FOLDER: &str = "/etc/ssh";
const MAIN_FILE: &str = "/etc/ssh/sshd_config";
/// What SUSE's sshd reads where there is no `MAIN_FILE`.
const VENDOR_FILE: &str = "/usr/etc/ssh/sshd_config";
pub(super) const COMMAND: &str = "AuthorizedKeysCommand";
pub(super) const COMMAND_USER: &str = "AuthorizedKeysCommandUser";

/// A program that sshd asks for a user's keys.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KeyCommand {
    /// The program and at least one argument, with sshd's tokens such as `%u`.
    pub words: Vec<String>,
    /// The account that it runs as, which may be a token too.
    pub user: Option<String>,
}

/// Which text of each file counts.
#[derive(Clone, Copy)]
pub(super) enum Version {
    BeforeEnable,
    Present,
}

/// The global settings, or those under one `Match`. In each, the first line for a keyword counts.
#[derive(Default)]
struct Block {
    command: Option<Vec<String>>,
    user: Option<String>,
}

pub(super) struct SshdConfig {
    /// There are none on a host with no sshd.
    pub(super) files: Vec<MarkedFile>,
    /// The global block is the first.
    blocks: Vec<Block>,
    /// By the first `UsePAM`, if there is one.
    pub(super) uses_pam: Option<bool>,
}

impl SshdConfig {
    pub(super) fn read(version: Version) -> anyhow::Result<Self> {
        let mut config = Self {
            files: Vec::new(),
            blocks: vec![Block::default()],
            uses_pam: None,
        };
        let main = if is_vendors() { VENDOR_FILE } else { MAIN_FILE };
        config.include(Path::new(main), 0, version)?;
        Ok(config)
    }

    /// Reads a file whose first lines belong to the block with this index.
    fn include(&mut self, path: &Path, mut block: usize, version: Version) -> anyhow::Result<()> {
        let path = path.canonicalize().unwrap_or_else(|_| path.to_owned());
        if self.files.iter().any(|file| file.path == path) {
            return Ok(());
        }
        let Some(file) = MarkedFile::open(&path)? else {
            return Ok(());
        };
        let lines = match version {
            Version::BeforeEnable => file.lines.clone(),
            Version::Present => file.present_lines(),
        };
        self.files.push(file);
        for line in &lines {
            if value(line, "Match").is_some() {
                block = self.blocks.len();
                self.blocks.push(Block::default());
            } else if let Some(command) = value(line, COMMAND) {
                self.blocks[block].command.get_or_insert(words(&command));
            } else if let Some(user) = value(line, COMMAND_USER) {
                let user = words(&user).into_iter().next().unwrap_or_default();
                self.blocks[block].user.get_or_insert(user);
            } else if let Some(flag) = value(line, "UsePAM") {
                let flag = words(&flag).into_iter().next().unwrap_or_default();
                let is_on = ["yes", "true"]
                    .iter()
                    .any(|on| flag.eq_ignore_ascii_case(on));
                self.uses_pam.get_or_insert(is_on);
            } else if let Some(patterns) = value(line, "Include") {
                for path in words(&patterns).iter().flat_map(|it| matching(it)) {
                    self.include(&path, block, version)?;
                }
            }
        }
        Ok(())
    }

    /// The commands that some login may run, with the global one first.
    pub(super) fn key_commands(&self) -> Vec<KeyCommand> {
        let global = &self.blocks[0];
        let mut commands = Vec::new();
        for block in &self.blocks {
            let words = match block.command.as_ref().or(global.command.as_ref()) {
                Some(words) if words.first().is_some_and(|first| !is_none(first)) => words.clone(),
                _ => continue,
            };
            let user = block.user.as_ref().or(global.user.as_ref());
            let mut command = KeyCommand {
                words,
                user: user.filter(|user| !is_none(user)).cloned(),
            };
            if command.words.len() == 1 {
                command.words.push("%u".into());
            }
            if !commands.contains(&command) {
                commands.push(command);
            }
        }
        commands
    }
}

fn is_vendors() -> bool {
    !Path::new(MAIN_FILE).exists() && Path::new(VENDOR_FILE).exists()
}

/// Where the admin should put a global setting, as words for a sentence.
pub(super) fn place_for_settings() -> String {
    if is_vendors() {
        format!("into a new file {FOLDER}/sshd_config.d/10-nsswarm.conf")
    } else {
        format!("at the top of {MAIN_FILE}")
    }
}

fn is_none(word: &str) -> bool {
    word.eq_ignore_ascii_case("none")
}

/// What follows `keyword`, if the line sets that.
pub(super) fn value(line: &[u8], keyword: &str) -> Option<String> {
    const SEPARATORS: [char; 3] = [' ', '\t', '='];
    let line = String::from_utf8_lossy(line);
    let (first, rest) = line.trim_ascii().split_once(SEPARATORS)?;
    let rest = rest.trim_start_matches(SEPARATORS);
    first.eq_ignore_ascii_case(keyword).then(|| rest.to_owned())
}

/// The words of a value, without their quotes.
pub(super) fn words(value: &str) -> Vec<String> {
    shlex::split(value).unwrap_or_default()
}

/// The paths that the pattern of an `Include` stands for, in order.
fn matching(pattern: &str) -> Vec<PathBuf> {
    let options = glob::MatchOptions {
        require_literal_leading_dot: true,
        ..glob::MatchOptions::new()
    };
    let paths = glob::glob_with(&Path::new(FOLDER).join(pattern).to_string_lossy(), options);
    paths.into_iter().flatten().flatten().collect()
}
