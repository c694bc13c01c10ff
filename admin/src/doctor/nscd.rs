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
    let (mut users, mut groups) = (false, false);
    for line in conf.lines() {
        let words: Vec<&str> = line.split_whitespace().collect();
        match &words[..] {
            ["enable-cache", "passwd", rest @ ..] => users = rest.first() == Some(&"yes"),
            ["enable-cache", "group", rest @ ..] => groups = rest.first() == Some(&"yes"),
            _ => {}
        }
    }
    users || groups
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
