//! The accounts of /etc/passwd and /etc/group.

use std::fs;

pub const PASSWD: &str = "/etc/passwd";
pub const GROUP: &str = "/etc/group";

/// The name and the id on each line of one of those files. There are none if it cannot be read.
pub fn read(file: &str) -> Vec<(Vec<u8>, u32)> {
    let text = fs::read(file).unwrap_or_default();
    text.split(|&byte| byte == b'\n')
        .filter_map(name_and_id)
        .collect()
}

pub fn uids() -> Vec<u32> {
    read(PASSWD).into_iter().map(|(_, uid)| uid).collect()
}

pub(crate) fn name_and_id(line: &[u8]) -> Option<(Vec<u8>, u32)> {
    let mut fields = line.trim_ascii().split(|&byte| byte == b':');
    let is_account = |name: &&[u8]| !matches!(name, [] | [b'#' | b'+' | b'-', ..]);
    let name = fields.next().filter(is_account)?;
    Some((
        name.into(),
        str::from_utf8(fields.nth(1)?).ok()?.parse().ok()?,
    ))
}
