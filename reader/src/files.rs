//! Reads small files and lists folders, without std. An error is an error number.

use core::ffi::{CStr, c_int};

use crate::heap::Heap;
use crate::sys::{self, Fd};

/// Room for one of our own folders and any file name.
const PATH_SIZE: usize = 320;
/// Where a `linux_dirent64` has its length and its name.
const LENGTH_AT: usize = 16;
const NAME_AT: usize = 19;

/// A path that ends in a NUL. Paths compare as their bytes do.
#[derive(PartialEq, PartialOrd)]
pub(crate) struct Path([u8; PATH_SIZE]);

impl Path {
    /// The pieces, end to end.
    pub(crate) fn of(pieces: &[&[u8]]) -> Self {
        let mut path = [0; PATH_SIZE];
        let bytes = pieces.iter().copied().flatten();
        for (place, &byte) in path.iter_mut().zip(bytes).take(PATH_SIZE - 1) {
            *place = byte;
        }
        Self(path)
    }

    pub(crate) fn as_c_str(&self) -> &CStr {
        CStr::from_bytes_until_nul(&self.0).unwrap_or_default()
    }
}

fn open(path: &CStr) -> Result<Option<Fd>, c_int> {
    match (Fd::open_following_links(path), sys::errno()) {
        (None, libc::ENOENT | libc::ENOTDIR) => Ok(None),
        (None, error) => Err(error),
        (file, _) => Ok(file),
    }
}

/// The content and the status of a file. `None` if there is no plain file at the path.
pub(crate) fn read(path: &CStr) -> Result<Option<(Heap, libc::stat)>, c_int> {
    let Some(file) = open(path)? else {
        return Ok(None);
    };
    let about = file.stat().ok_or(libc::EIO)?;
    if about.st_mode & libc::S_IFMT != libc::S_IFREG {
        return Ok(None);
    }
    let mut content = Heap::zeroed(about.st_size as usize).map_err(|_| libc::ENOMEM)?;
    let mut unread = content.rest();
    while !unread.is_empty() {
        match file.read(unread) {
            Ok(0) => return Err(libc::EIO),
            Ok(count) => unread = unread.get_mut(count..).unwrap_or_default(),
            Err(libc::EINTR) => {}
            Err(error) => return Err(error),
        }
    }
    Ok(Some((content, about)))
}

/// The path of the wanted file in a folder whose name comes next after that of `last`.
pub(crate) fn next_in(
    folder: &CStr,
    last: Option<&Path>,
    is_wanted: impl Fn(&[u8]) -> bool,
) -> Result<Option<Path>, c_int> {
    let Some(listing) = open(folder)? else {
        return Ok(None);
    };
    let mut next: Option<Path> = None;
    let mut buffer = [0; 2048];
    loop {
        let count = listing.read_entries(&mut buffer)?;
        if count == 0 {
            return Ok(next);
        }
        let mut entries = buffer.get(..count).unwrap_or_default();
        while let Some(&[low, high]) = entries.get(LENGTH_AT..LENGTH_AT + 2) {
            let length = usize::from(u16::from_ne_bytes([low, high]));
            let name = entries.get(NAME_AT..length).ok_or(libc::EIO)?;
            let name = name.split(|&byte| byte == 0).next().unwrap_or_default();
            let path = Path::of(&[folder.to_bytes(), b"/", name]);
            let is_nearer = next.as_ref().is_none_or(|next| path < *next);
            if is_wanted(name) && Some(&path) > last && is_nearer {
                next = Some(path);
            }
            entries = entries.get(length..).unwrap_or_default();
        }
    }
}
