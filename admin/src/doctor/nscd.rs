//! libc asks whoever listens on nscd's socket before it reads nsswitch.conf.

use super::{Check, listener};
use crate::files::text_of;

const SOCKET: &str = "/var/run/nscd/socket";

/// Whether some program other than ours answers lookups of users or groups there.
pub fn is_in_front() -> bool {
    let Some(listener) = listener(SOCKET) else {
        return false;
    };
    match text_of(format!("/proc/{}/comm", listener.pid())).trim() {
        "nsswarm" => false,
        "nscd" => caches_accounts(&text_of("/etc/nscd.conf")),
        _ => true,
    }
}

/// An nscd that is kept for host names alone sends libc on to the modules.
fn caches_accounts(conf: &str) -> bool {
    ["passwd", "group"].into_iter().any(|database| {
        let lines = conf
            .lines()
            .map(|line| Vec::from_iter(line.split_whitespace().take(3)));
        let mut settings = lines.filter(|words| words.starts_with(&["enable-cache", database]));
        settings
            .next_back()
            .is_some_and(|words| words.get(2) == Some(&"yes"))
    })
}

pub(super) fn examine(check: &mut Check) {
    if is_in_front() {
        check.warn(
            "nscd answers before nsswarm is asked, and goes on giving old answers, `no such user` among them",
            "run `systemctl disable --now nscd`, or set enable-cache to no for passwd and group in /etc/nscd.conf",
        );
    }
    check.otherwise_ok("no other cache answers first");
}
