//! The host's PAM files, as they are and as they are to become.
//!
//! A file under /usr belongs to a package, and SUSE's pam-config and RHEL 7's authconfig write anew
//! the files that their links in /etc/pam.d lead to. Such a file is never edited. An edited copy in
//! /etc/pam.d takes its place, and its first line says how to undo that.

use std::collections::BTreeMap;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use nsswarm_proto::old_tool::digest::hash;

use super::line::{self, Line, Phase};
use super::{FOLDER, MODULE, SEARCH_PATH, Stacks, debian, edit};
use crate::files;

const COPY_OF_FILE: &str = "# nsswarm enable made this copy of ";
const COPY_OF_LINK: &str = "# nsswarm enable made this copy, in place of a link to ";

/// How the extensions begin of the copies that editors and package managers leave behind.
const BACKUP_EXTENSIONS: [&str; 10] = [
    "bak", "backup", "old", "orig", "save", "swp", "rpm", "dpkg-", "ucf-", "pam-",
];

/// Whether a program may ask libpam for a service of this name. libpam puts it in lower case.
pub(super) fn is_service(name: &str) -> bool {
    let (_, extension) = name.rsplit_once('.').unwrap_or_default();
    let is_backup = name.starts_with(['.', '#'])
        || name.ends_with('~')
        || BACKUP_EXTENSIONS
            .iter()
            .any(|start| extension.starts_with(start));
    // What pam-config and authconfig write, as in common-account-pc and system-auth-ac.
    let stem = name.strip_suffix("-pc").or(name.strip_suffix("-ac"));
    let is_generated = stem.is_some_and(|stem| {
        stem.starts_with("common-") || stem.starts_with("postlogin") || stem.ends_with("-auth")
    });
    !is_backup && !is_generated && !name.contains(char::is_uppercase) && !is_elsewhere(name)
}

/// Whether this key of a [`PamFiles`] is the whole path of a file that a service includes.
fn is_elsewhere(key: &str) -> bool {
    key.contains('/')
}

/// Whether libpam reads the file with this key of a [`PamFiles`].
pub(super) fn is_in_use(key: &str) -> bool {
    is_service(key) || is_elsewhere(key)
}

/// The key in a [`PamFiles`] of the file that an include names.
fn key_of(included: &str) -> String {
    let name = included.strip_prefix("/etc/pam.d/").unwrap_or(included);
    if !is_elsewhere(name) {
        return name.to_owned();
    }
    let path = Path::new(FOLDER).join(name);
    let real = path.canonicalize().unwrap_or(path);
    real.strip_prefix(FOLDER)
        .unwrap_or(&real)
        .display()
        .to_string()
}

/// The path of the file with this name in an include, or with this key.
pub(super) fn shown_path(name: &str) -> String {
    Path::new(FOLDER).join(name).display().to_string()
}

/// Where the text of a file comes from.
#[derive(PartialEq)]
enum Origin {
    /// A plain file of the admin's.
    Own,
    /// This file under /usr.
    Vendor(PathBuf),
    /// A link with this target.
    Link(PathBuf),
    /// A link to the service of this name, which is edited in its place.
    Alias(String),
    Authselect,
    /// A file under /usr that is included by its whole path, so that no copy can take its place.
    Packaged,
}

/// A text has one character for each byte, so that a file in any encoding keeps its bytes.
struct File {
    origin: Origin,
    /// What libpam reads now.
    current: String,
    /// Whether that is our copy of the origin, and nobody else has edited it.
    is_copy: bool,
    /// What the origin has now, without our lines.
    original: String,
    wanted: String,
}

impl File {
    fn open(path: &Path, origin: Origin) -> anyhow::Result<Option<Self>> {
        let Some(current) = read(path)? else {
            return Ok(None);
        };
        let mut file = Self {
            origin,
            is_copy: false,
            original: edit::without_own_lines(&current),
            wanted: current.clone(),
            current,
        };
        if file.origin == Origin::Own {
            file.recognise_copy()?;
        }
        Ok(Some(file))
    }

    /// A copy that somebody has edited, or whose origin is gone, becomes a plain file.
    fn recognise_copy(&mut self) -> anyhow::Result<()> {
        let text = self.original.clone();
        let (first, rest) = text.split_once('\n').unwrap_or_default();
        let (heading, sum) = first.rsplit_once("; ").unwrap_or_default();
        let (origin, path) = if let Some(path) = heading.strip_prefix(COPY_OF_FILE) {
            (Origin::Vendor(path.into()), path)
        } else if let Some(target) = heading.strip_prefix(COPY_OF_LINK) {
            (Origin::Link(target.into()), target)
        } else {
            return Ok(());
        };
        self.original = rest.to_owned();
        if sum == checksum(rest)
            && let Some(text) = read(&Path::new(FOLDER).join(path))?
        {
            self.original = edit::without_own_lines(&text);
            self.origin = origin;
            self.is_copy = true;
        }
        Ok(())
    }

    fn included_keys(&self) -> Vec<String> {
        let mut keys = Vec::new();
        for phase in Phase::ALL {
            for (_, line) in line::parse(&self.current, phase) {
                if let Line::Include(name) | Line::Substack(name) = line {
                    keys.push(key_of(&name));
                }
            }
        }
        keys
    }

    /// What /etc/pam.d is to hold under this name. `None` where the origin itself serves.
    fn content(&self) -> Option<String> {
        let (heading, path) = match &self.origin {
            Origin::Own => return Some(self.wanted.clone()),
            _ if self.wanted == self.original => return None,
            Origin::Vendor(path) => (COPY_OF_FILE, path),
            Origin::Link(target) => (COPY_OF_LINK, target),
            Origin::Alias(_) | Origin::Authselect | Origin::Packaged => return None,
        };
        let (path, sum) = (path.display(), checksum(&self.original));
        Some(format!("{heading}{path}; {sum}\n{}", self.wanted))
    }

    fn is_changed(&self) -> bool {
        match self.content() {
            Some(content) => content != self.current,
            None => self.is_copy,
        }
    }

    fn save(&self, path: &Path) -> anyhow::Result<()> {
        match (self.content(), &self.origin) {
            (Some(content), _) => files::write_in_place_of_link(path, &to_bytes(&content)),
            (None, Origin::Link(target)) => files::link(path, target),
            (None, _) => files::remove(path),
        }
    }
}

/// The bytes of a text that `read` has given.
pub(super) fn to_bytes(text: &str) -> Vec<u8> {
    text.chars().map(|letter| letter as u8).collect()
}

fn checksum(text: &str) -> String {
    format!("checksum {:016x}", hash(0, text.as_bytes()))
}

fn origin_of(path: &Path) -> Origin {
    if !path.starts_with(FOLDER) {
        return Origin::Vendor(path.to_owned());
    }
    let (Ok(target), Ok(real)) = (fs::read_link(path), path.canonicalize()) else {
        return Origin::Own;
    };
    let name = real.file_name().unwrap_or_default().to_string_lossy();
    if real.starts_with(crate::authselect::FOLDER) {
        Origin::Authselect
    } else if is_service(&name) && real.parent() == fs::canonicalize(FOLDER).ok().as_deref() {
        Origin::Alias(name.into_owned())
    } else {
        Origin::Link(target)
    }
}

/// `None` if there is no such file, or only root may read it.
fn read(path: &Path) -> anyhow::Result<Option<String>> {
    match fs::read(path) {
        Ok(bytes) => Ok(Some(bytes.into_iter().map(char::from).collect())),
        Err(error)
            if [ErrorKind::NotFound, ErrorKind::PermissionDenied].contains(&error.kind()) =>
        {
            Ok(None)
        }
        Err(error) => Err(files::unreadable(path, &error)),
    }
}

/// Each file that libpam would find by its name, and each that one of them includes by a path.
pub(super) struct PamFiles(BTreeMap<String, File>);

impl PamFiles {
    pub(super) fn load() -> anyhow::Result<Self> {
        let mut found = BTreeMap::new();
        for path in SEARCH_PATH
            .iter()
            .flat_map(|folder| files::list(folder, |_| true))
        {
            if let Some(name) = path.file_name().and_then(|name| name.to_str())
                && !found.contains_key(name)
                && let Some(file) = File::open(&path, origin_of(&path))?
            {
                found.insert(name.to_owned(), file);
            }
        }
        let mut folder = Self(found);
        folder.add_files_from_elsewhere()?;
        Ok(folder)
    }

    fn add_files_from_elsewhere(&mut self) -> anyhow::Result<()> {
        let mut pending = Vec::from_iter(self.0.values().flat_map(File::included_keys));
        while let Some(key) = pending.pop() {
            let path = Path::new(FOLDER).join(&key);
            if !is_elsewhere(&key) || self.0.contains_key(&key) || !path.is_file() {
                continue;
            }
            let origin = if path.starts_with(crate::authselect::FOLDER) {
                Origin::Authselect
            } else if path.starts_with("/usr") && !path.starts_with("/usr/local") {
                Origin::Packaged
            } else {
                Origin::Own
            };
            if let Some(file) = File::open(&path, origin)? {
                pending.extend(file.included_keys());
                self.0.insert(key, file);
            }
        }
        Ok(())
    }

    /// The stacks as they are to become.
    pub(super) fn stacks(&self) -> Stacks {
        let services = self.0.keys().filter(|name| is_service(name));
        Stacks::read(services, &|name| {
            let mut file = self.0.get(&key_of(name))?;
            if let Origin::Alias(target) = &file.origin {
                file = self.0.get(target)?;
            }
            Some(file.wanted.clone())
        })
    }

    /// Takes note of the text that authselect is about to give one of its files.
    pub(super) fn expect_from_authselect(&mut self, name: &str, text: &str) {
        if let Some(file) = self.0.get_mut(name)
            && file.origin == Origin::Authselect
        {
            text.clone_into(&mut file.wanted);
        }
    }

    /// Whether authselect generates account lines, and none of them names our module.
    pub(super) fn lacks_lines_from_authselect(&self) -> bool {
        let generated = self
            .0
            .values()
            .filter(|file| file.origin == Origin::Authselect);
        let text = String::from_iter(generated.map(|file| file.current.as_str()));
        !line::parse(&text, Phase::Account).is_empty() && !text.contains(MODULE)
    }

    /// The text of each file in use that we may edit.
    pub(super) fn editable(&mut self) -> impl Iterator<Item = (&str, &mut String)> {
        let files = self.0.iter_mut().filter(|(name, file)| {
            is_in_use(name)
                && matches!(
                    file.origin,
                    Origin::Own | Origin::Vendor(_) | Origin::Link(_)
                )
        });
        files.map(|(name, file)| (name.as_str(), &mut file.wanted))
    }

    /// Takes our lines out of the files whose names pass a test. With `keeps_profiles`, those that
    /// pam-auth-update has written stay.
    pub(super) fn strip(&mut self, applies_to: impl Fn(&str) -> bool, keeps_profiles: bool) {
        for (name, file) in &mut self.0 {
            if !applies_to(name) || file.origin == Origin::Authselect {
                continue;
            }
            file.wanted = match file.current.find(debian::BLOCK_START) {
                Some(start) if keeps_profiles => {
                    let (head, rest) = file.current.split_at(start);
                    edit::without_own_lines(head) + rest
                }
                _ => file.original.clone(),
            };
        }
    }

    /// Leaves out the files whose names pass a test, with their edits.
    pub(super) fn exclude(&mut self, applies_to: impl Fn(&str) -> bool) {
        self.0.retain(|name, _| !applies_to(name));
    }

    /// What saving would change, for the admin to read.
    pub(super) fn changes(&self) -> Vec<String> {
        let mut changes = Vec::new();
        for (name, file) in self.0.iter().filter(|(_, file)| file.is_changed()) {
            changes.push(match (&file.origin, file.content()) {
                (Origin::Vendor(path) | Origin::Link(path), Some(_)) => {
                    format!("{FOLDER}/{name}, as a copy of {}:", path.display())
                }
                _ => format!("{}:", shown_path(name)),
            });
            let [old, new] = [&file.current, &file.wanted].map(|text| edit::own_lines(text));
            changes.extend(edit::differences(&old, &new));
        }
        changes
    }

    pub(super) fn save(&self) -> anyhow::Result<()> {
        for (name, file) in self.0.iter().filter(|(_, file)| file.is_changed()) {
            file.save(&Path::new(FOLDER).join(name))?;
        }
        Ok(())
    }
}

/// Our copies whose origin has changed since, as by pam-config or an update of a package.
pub(crate) fn outdated_copies() -> Vec<String> {
    let mut names = Vec::new();
    for (name, file) in PamFiles::load().map(|folder| folder.0).unwrap_or_default() {
        if file.is_copy && !file.current.contains(&checksum(&file.original)) {
            names.push(name);
        }
    }
    names
}
