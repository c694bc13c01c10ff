//! /etc/subuid or /etc/subgid, which holds local lines and ours.
//!
//! useradd sorts the file, so no comment can mark our lines. A record beside the file lists them
//! instead. Every other line is local, and keeps its bytes and its order.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use nsswarm_core::subids::Range;
use xattr::FileExt;

use super::cannot;
use crate::atomic::{self, TempFile};
use crate::files;

const RECORD_HEADER: &[u8] = b"# The lines that nsswarm has added to the file beside this one.\n";
/// Notes in the record, by which the file gets its old state back when our lines go.
const WAS_MISSING: &[u8] = b"# The file was missing.";
const LACKED_LINE_FEED: &[u8] = b"# This last line had no line feed: ";
const SELINUX_LABEL: &str = "security.selinux";

pub(super) struct SubidFile {
    path: PathBuf,
    /// The file as it would be without us.
    local: Option<Vec<u8>>,
    /// The lines of ours that the file has, without their line feeds.
    ours: Vec<Vec<u8>>,
}

pub(super) fn has_record(path: &str) -> bool {
    record_path(path.as_ref()).exists()
}

fn record_path(path: &Path) -> PathBuf {
    path.with_extension("nsswarm")
}

impl SubidFile {
    pub(super) fn read(path: impl AsRef<Path>) -> anyhow::Result<Self> {
        let path = path.as_ref();
        let record = read_plain_file(&record_path(path))?.unwrap_or_default();
        let mut recorded: HashSet<&[u8]> = record.split(|&byte| byte == b'\n').collect();
        let text = read_plain_file(path)?;
        let (mut local, mut ours) = (Vec::new(), Vec::new());
        for line in lines(text.as_deref().unwrap_or_default()) {
            let bare = line.strip_suffix(b"\n").unwrap_or(line);
            if !matches!(bare, [] | [b'#', ..]) && recorded.remove(bare) {
                ours.push(bare.to_vec());
            } else {
                local.extend(line);
            }
        }
        let last_line = lines(&local)
            .next_back()
            .and_then(|it| it.strip_suffix(b"\n"));
        if last_line.is_some_and(|line| recorded.contains(&*[LACKED_LINE_FEED, line].concat())) {
            local.pop();
        }
        let was_missing = local.is_empty() && (text.is_none() || recorded.contains(WAS_MISSING));
        Ok(Self {
            path: path.to_owned(),
            local: (!was_missing).then_some(local),
            ours,
        })
    }

    pub(super) fn local_ranges(&self) -> impl Iterator<Item = Range> {
        lines(self.local.as_deref().unwrap_or_default()).filter_map(range_of)
    }

    /// Makes these our lines. None of them may be a local line too.
    pub(super) fn write(&self, wanted: &[String]) -> anyhow::Result<()> {
        let wanted = Vec::from_iter(wanted.iter().map(String::as_bytes));
        let present = Vec::from_iter(self.ours.iter().map(Vec::as_slice));
        if HashSet::<_>::from_iter(&wanted) != HashSet::from_iter(&present) {
            // After a crash at any point, the record still lists each line of ours.
            self.write_record(&[&present[..], &wanted].concat())?;
            put(&self.path, self.with_lines(&wanted).as_deref())?;
        }
        self.write_record(&wanted)
    }

    fn with_lines(&self, ours: &[&[u8]]) -> Option<Vec<u8>> {
        if ours.is_empty() {
            return self.local.clone();
        }
        let mut text = self.local.clone().unwrap_or_default();
        if self.unfinished_line().is_some() {
            text.push(b'\n');
        }
        text.extend(ours.join(&b'\n'));
        text.push(b'\n');
        Some(text)
    }

    fn unfinished_line(&self) -> Option<&[u8]> {
        let last = lines(self.local.as_ref()?).next_back()?;
        (!last.ends_with(b"\n")).then_some(last)
    }

    fn write_record(&self, ours: &[&[u8]]) -> anyhow::Result<()> {
        let path = record_path(&self.path);
        if ours.is_empty() {
            return put(&path, None);
        }
        let mut record = RECORD_HEADER.to_vec();
        if self.local.is_none() {
            record.extend([WAS_MISSING, b"\n"].concat());
        } else if let Some(line) = self.unfinished_line() {
            record.extend([LACKED_LINE_FEED, line, b"\n"].concat());
        }
        record.extend(ours.join(&b'\n'));
        record.push(b'\n');
        if read_plain_file(&path)?.as_ref() == Some(&record) {
            return Ok(());
        }
        put(&path, Some(&record))
    }
}

fn lines(text: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> {
    text.split_inclusive(|&byte| byte == b'\n')
}

/// The range of a line such as `ana:100000:65536`.
fn range_of(line: &[u8]) -> Option<Range> {
    let line = String::from_utf8_lossy(line);
    let mut fields = line.split(':').map(str::trim);
    fields.next().filter(|owner| !owner.starts_with('#'))?;
    Some(Range {
        start: number(fields.next()?)?,
        count: number(fields.next()?)?,
    })
}

/// As newuidmap reads a number, which is by C's rules. One that is too large counts as the largest.
fn number(text: &str) -> Option<u32> {
    let (digits, radix) = match text.as_bytes() {
        [b'0', b'x' | b'X', ..] => (&text[2..], 16),
        [b'0', _, ..] => (text, 8),
        _ => (text, 10),
    };
    let number = u64::from_str_radix(digits, radix).ok()?;
    Some(number.try_into().unwrap_or(u32::MAX))
}

/// `None` if there is no such file. A link is refused, as newuidmap refuses it.
fn read_plain_file(path: &Path) -> anyhow::Result<Option<Vec<u8>>> {
    let mut options = File::options();
    options.read(true).custom_flags(libc::O_NOFOLLOW);
    let mut text = Vec::new();
    match options
        .open(path)
        .and_then(|mut it| it.read_to_end(&mut text))
    {
        Ok(_) => Ok(Some(text)),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => anyhow::bail!(
            "cannot read {}: {error}; make it a plain file, and no link",
            path.display()
        ),
    }
}

/// Replaces a file, or with `None` removes it.
fn put(path: &Path, text: Option<&[u8]>) -> anyhow::Result<()> {
    let done = match text {
        Some(text) => replace(path, text),
        None => files::remove(path).and_then(|_| atomic::sync_folder_of(path)),
    };
    done.map_err(|error| cannot("write", path, &error))
}

/// The file keeps its mode and its SELinux label.
fn replace(path: &Path, text: &[u8]) -> io::Result<()> {
    let mode = fs::metadata(path).map_or(atomic::PUBLIC, |about| about.mode() & 0o777);
    let new = TempFile::write(path, mode, &[text])?;
    if let Ok(Some(label)) = xattr::get(path, SELINUX_LABEL) {
        // Some file systems have one label for all files.
        let _ = new.file().set_xattr(SELINUX_LABEL, &label);
    }
    new.commit_durably(true)
}
