//! Tells local accounts from the directory's, without NSS and without any file of nsswarm.

use nsswarm_reader::sys::Fd;

/// Whether a line of /etc/passwd has this name. root is local even if that file cannot be read.
pub fn has_user(name: &[u8]) -> bool {
    if name == b"root" {
        return true;
    }
    // The other lines that begin so are comments, or the `+` and `-` lines of compat, which stand
    // for directory users.
    if matches!(name, [] | [b'#' | b'+' | b'-', ..])
        || name.contains(&b':')
        || name.contains(&b'\n')
    {
        return false;
    }
    let Some(file) = Fd::open_following_links(c"/etc/passwd") else {
        return false;
    };
    let mut buffer = [0; 4096];
    // How many bytes of the name the present line has matched, or `None` once it differs.
    let mut matched = Some(0);
    loop {
        let count = match file.read(&mut buffer) {
            Ok(count @ 1..) => count,
            Err(libc::EINTR) => continue,
            _ => return false,
        };
        for &byte in buffer.iter().take(count) {
            matched = match (matched, byte) {
                (_, b'\n') => Some(0),
                // glibc passes over blanks at the start of a line.
                (Some(0), b' ' | b'\t') => Some(0),
                (Some(length), b':') if length == name.len() => return true,
                (Some(length), _) if name.get(length) == Some(&byte) => Some(length + 1),
                _ => None,
            };
        }
    }
}
