//! Empty files under /run, each of which tells a module one fact.

use nsswarm_core::paths;
use nsswarm_host::files;

use super::live::blame;

/// Tells the NSS module whether to pass over the file of password hashes. It takes no room.
pub(super) fn mark_stale_hashes(is_stale: bool) -> Result<(), String> {
    let path = paths::stale_hashes();
    if !is_stale {
        return files::remove(path).map(drop).map_err(|it| blame(path, &it));
    }
    std::fs::write(path, "").map_err(|error| blame(path, &error))?;
    let hashes = paths::hashes().display();
    Err(format!(
        "no password is accepted until {hashes} can be replaced; make its folder writable, with room"
    ))
}

/// Tells the PAM module whether the directory refuses our bind. It takes no room.
pub(super) fn mark_refused_bind(is_refused: bool) -> Result<(), String> {
    let path = paths::bind_refused();
    let marked = match is_refused {
        true => std::fs::write(path, ""),
        false => files::remove(path).map(drop),
    };
    marked.map_err(|error| blame(path, &error))
}
