//! The node's own map files, and the edits that lead their lines from the directory to our copy of
//! it.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use nsswarm_core::automount::{self, MASTER, Reference};
use nsswarm_core::text::printable;

use super::Settings;
use crate::files;
use crate::marked::{Edits, MarkedFile, Problem};

/// Where autofs looks for a map that has only a name.
const ETC: &str = "/etc";

/// The files without our edits.
pub(crate) fn restore() -> anyhow::Result<Edits> {
    let settings = Settings::read()?;
    let (maps, _) = open_all(&master_path(&settings))?;
    Ok(edits_of(maps, settings))
}

/// The files with each line that leads to the directory leading to `folder` instead.
pub(crate) fn redirect(folder: &Path) -> anyhow::Result<Edits> {
    let mut settings = Settings::read()?;
    let master = master_path(&settings);
    let copy = OurCopy::read(folder)?;
    let (mut maps, named) = open_all(&master)?;
    let mut problems = Vec::new();
    // The served maps that autofs will be led to.
    let mut reached = Vec::new();
    if !master.is_file() {
        match redirect_master(&mut settings, &copy) {
            Ok(map) => reached.push(map),
            Err(problem) => return left_alone(problem),
        }
    }
    for map in &mut maps {
        if !map.is_reached && !copy.leads_to(&map.file.path) {
            continue;
        }
        let mut redirected = map.redirect(&copy, &mut problems);
        // For a key that a map of the node lacks, autofs went on to the directory's map of that
        // name.
        let is_asked_by_name = named.contains(&map.file.path) || !map.is_reached;
        if is_asked_by_name
            && let Some(namesake) = copy.find(file_name(&map.file.path))
            && !redirected.contains(&namesake)
        {
            let line = format!("+{}", copy.included(&namesake));
            map.file.added.push(line);
            redirected.push(namesake);
        }
        reached.extend(redirected);
    }
    if reached.is_empty() {
        let line = format!("+{}", copy.included(MASTER));
        maps[0].file.added.push(line);
        reached.push(MASTER.to_owned());
    }
    if !copy.names.is_empty() && !reached.iter().any(|map| copy.filled.contains(map)) {
        return left_alone(Problem::new(
            "nsswarm has fetched no line of the maps that autofs reads, so autofs still asks the directory",
            "set bases under [source.automount] to where the maps are, reload, and run `nsswarm enable` again",
        ));
    }
    Ok(Edits {
        problems,
        ..edits_of(maps, settings)
    })
}

/// Has autofs start from our copy of the master map that it now reads from the directory. Returns
/// that map's name.
fn redirect_master(settings: &mut Settings, copy: &OurCopy) -> Result<String, Problem> {
    let master = settings.master();
    let found = automount::reference_in_file(format!("+{master}").as_bytes(), true);
    if let Ok(Some((reference, _))) = found
        && let Some(map) = reference.name().and_then(|name| copy.expect(name))
        && automount::is_master(map.as_bytes())
        && settings.set_master(&copy.included(&map))
    {
        return Ok(map);
    }
    Err(Problem::new(
        format!(
            "automount maps are served, and this host has no master map {}",
            printable(master)
        ),
        "install autofs, with /etc/auto.master as its master map, and run `nsswarm enable` again",
    ))
}

/// The files without our edits, and why they get none.
fn left_alone(problem: Problem) -> anyhow::Result<Edits> {
    let mut edits = restore()?;
    edits.problems.push(problem);
    Ok(edits)
}

fn edits_of(maps: Vec<LocalMap>, settings: Settings) -> Edits {
    let needs_restart = settings.files.iter().any(MarkedFile::is_changed);
    let maps = maps.into_iter().map(|map| map.file);
    Edits {
        files: maps.chain(settings.files).collect(),
        problems: Vec::new(),
        needs_restart,
    }
}

/// The maps that the settings, or the files that they lead to, name by a DN. Each is given as it is
/// written.
pub(crate) fn maps_named_by_dn(settings: &Settings) -> anyhow::Result<Vec<String>> {
    let mut addresses = vec![settings.master()];
    let (maps, _) = open_all(&master_path(settings))?;
    for map in maps.iter().filter(|map| map.is_reached) {
        for line in &map.file.lines {
            let found = automount::reference_in_file(line, map.is_master);
            if let Ok(Some((Reference::Directory(_), range))) = found {
                addresses.push(String::from_utf8_lossy(&line[range]).into_owned());
            }
        }
    }
    addresses.retain(|address| address.contains('='));
    Ok(addresses)
}

struct LocalMap {
    file: MarkedFile,
    is_master: bool,
    /// Whether the node's master map leads here through the node's own files.
    is_reached: bool,
}

impl LocalMap {
    /// Edits the lines that lead to the directory, and returns the maps that they now lead to.
    fn redirect(&mut self, copy: &OurCopy, problems: &mut Vec<Problem>) -> Vec<String> {
        let mut redirected = Vec::new();
        for (index, line) in self.file.lines.iter().enumerate() {
            let shown = printable(line.trim_ascii()).replace("\\t", " ");
            let location = format!("`{shown}` in {}", self.file.path.display());
            let (reference, range) = match automount::reference_in_file(line, self.is_master) {
                Ok(Some(found)) => found,
                Err(_) if may_name_directory(line) => {
                    let message = format!("{location} may lead autofs to the directory");
                    let cure = format!("if it does, name the map as {}", copy.reference("MAP"));
                    problems.push(Problem { message, cure });
                    continue;
                }
                Ok(None) | Err(_) => continue,
            };
            let (Some(name), None) = (reference.name(), self.local_file(&reference)) else {
                continue;
            };
            // Only in a master map does the daemon check and rewrite the lines as those of a master
            // map.
            let is_read_as_master = self.is_master && is_include(line);
            let is_suited =
                |map: &String| automount::is_master(map.as_bytes()) == is_read_as_master;
            let Some(map) = copy.expect(name).filter(is_suited) else {
                problems.push(Problem::new(
                    format!("{location} leads autofs to the directory, since nsswarm serves no such map"),
                    "remove the line, or see what `nsswarm status` says of the map, and run `nsswarm enable` again",
                ));
                continue;
            };
            let path = match is_include(line) {
                true => copy.included(&map),
                false => copy.reference(&map),
            };
            let new = [&line[..range.start], path.as_bytes(), &line[range.end..]].concat();
            self.file.replacements.insert(index, new);
            redirected.push(map);
        }
        redirected
    }

    /// The file of the node that a line of this map leads to. A map that includes its own name
    /// means the directory's.
    fn local_file(&self, reference: &Reference) -> Option<PathBuf> {
        match reference {
            Reference::File(path) => Some(path.into()),
            Reference::Name(name) if name != file_name(&self.file.path) => {
                Some(Path::new(ETC).join(name)).filter(|path| path.is_file())
            }
            _ => None,
        }
    }
}

/// Opens the master map first, then all that it leads to, and then the other map files in /etc,
/// which the directory's maps may lead to. It also gives the files that a line leads to by a bare
/// name.
fn open_all(master: &Path) -> anyhow::Result<(Vec<LocalMap>, BTreeSet<PathBuf>)> {
    // Each path comes with whether it is a master map, and whether it is reached. The last is
    // opened first.
    let mut waiting = Vec::new();
    for path in files_in(Path::new(ETC)) {
        let name = file_name(&path).as_bytes();
        if automount::has_usual_name(name) && !automount::is_master(name) {
            waiting.push((path, false, false));
        }
    }
    waiting.push((master.to_owned(), true, true));

    let mut maps: Vec<LocalMap> = Vec::new();
    let mut named = BTreeSet::new();
    while let Some((path, is_master, is_reached)) = waiting.pop() {
        let is_open = maps.iter().any(|map| map.file.path == path);
        if is_open || (!is_master && is_program(&path)) {
            continue;
        }
        let Some(file) = MarkedFile::open(&path)? else {
            continue;
        };
        let map = LocalMap {
            file,
            is_master,
            is_reached,
        };
        for line in &map.file.lines {
            if let Some(folder) = included_folder(line) {
                let mut parts = files_in(&folder);
                parts.retain(|path| path.extension().is_some_and(|end| end == "autofs"));
                waiting.extend(parts.into_iter().map(|path| (path, true, is_reached)));
            } else if let Ok(Some((reference, _))) = automount::reference_in_file(line, is_master)
                && let Some(path) = map.local_file(&reference)
            {
                if is_reached && reference.name().is_some() {
                    named.insert(path.clone());
                }
                waiting.push((path, is_master && is_include(line), is_reached));
            }
        }
        maps.push(map);
    }
    Ok((maps, named))
}

/// The maps that the daemon has written.
struct OurCopy<'a> {
    folder: &'a Path,
    /// Empty before the daemon's first data, as in an image.
    names: Vec<String>,
    /// The maps that have a line.
    filled: BTreeSet<String>,
    /// The files of the node that these maps lead to.
    local_files: BTreeSet<PathBuf>,
}

impl<'a> OurCopy<'a> {
    fn read(folder: &'a Path) -> anyhow::Result<Self> {
        if let Err(error) = fs::read_dir(folder)
            && error.kind() != std::io::ErrorKind::NotFound
        {
            return Err(files::unreadable(folder, &error));
        }
        let mut copy = Self {
            folder,
            names: Vec::new(),
            filled: BTreeSet::new(),
            local_files: BTreeSet::new(),
        };
        for path in files_in(folder) {
            let name = file_name(&path);
            let is_master = automount::is_master(name.as_bytes());
            let text = fs::read(&path).unwrap_or_default();
            for line in text.split(|&byte| byte == b'\n') {
                if !matches!(line, [] | [b'#', ..]) {
                    copy.filled.insert(name.to_owned());
                }
                let found = automount::reference_in_file(line, is_master);
                if let Ok(Some((Reference::File(path), _))) = found {
                    copy.local_files.insert(path.into());
                }
            }
            copy.names.push(name.to_owned());
        }
        Ok(copy)
    }

    fn leads_to(&self, path: &Path) -> bool {
        self.names.is_empty() || self.local_files.contains(path)
    }

    /// The served map that `name` means.
    fn find(&self, name: &str) -> Option<String> {
        let names: Vec<&str> = self.names.iter().map(String::as_str).collect();
        automount::find_map(name, &names).map(String::from)
    }

    /// As `find`. Before the first data, any map with a usual name is expected to come.
    fn expect(&self, name: &str) -> Option<String> {
        if !self.names.is_empty() {
            self.find(name)
        } else if automount::is_same_map(name, MASTER) {
            Some(MASTER.to_owned())
        } else {
            automount::has_usual_name(name.as_bytes()).then(|| name.to_owned())
        }
    }

    /// How to name a map after a `+`. With `file:` there, autofs takes a map of the same name for
    /// the including file itself, and passes over it.
    fn included(&self, name: &str) -> String {
        self.folder.join(name).display().to_string()
    }

    fn reference(&self, name: &str) -> String {
        automount::file_reference(&self.folder.join(name))
    }
}

/// The master map that autofs starts from. One that is no file gives a path that does not exist.
fn master_path(settings: &Settings) -> PathBuf {
    let name = settings.master();
    Path::new(ETC).join(name.strip_prefix("file:").unwrap_or(&name))
}

fn is_include(line: &[u8]) -> bool {
    line.trim_ascii_start().starts_with(b"+")
}

/// The folder in a line such as `+dir:/etc/auto.master.d`.
fn included_folder(line: &[u8]) -> Option<PathBuf> {
    let folder = str::from_utf8(line).ok()?.trim().strip_prefix("+dir:")?;
    folder.split_whitespace().next().map(PathBuf::from)
}

/// Whether a line that is not understood has a word by which it may lead to the directory.
fn may_name_directory(line: &[u8]) -> bool {
    let mut words = line.split(|byte| b" \t+:,".contains(byte));
    words.any(|word| {
        matches!(
            word,
            b"multi" | b"--" | b"yp" | b"nis" | b"sss" | b"ldap" | b"ldaps" | b"-fstype=autofs"
        )
    })
}

/// autofs runs a map that is executable.
fn is_program(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|about| about.permissions().mode() & 0o100 != 0)
}

/// The files in a folder whose names could be those of maps.
fn files_in(folder: &Path) -> Vec<PathBuf> {
    files::list(folder, |name| automount::is_map_name(name.as_bytes()))
}

fn file_name(path: &Path) -> &str {
    path.file_name().and_then(OsStr::to_str).unwrap_or_default()
}
