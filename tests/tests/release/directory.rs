//! One directory with every kind of record that 0.1.0 served, and the questions that show them all.

use nsswarm_lab::ldif::{BASE, Entry};
use nsswarm_lab::site::FIRST_GID;
use nsswarm_lab::{Host, Site, Slapd, User, slapd};

pub const HASH: &str = "$6$salt$abcdefghijklmnopqrstuvwxyz";

/// With this, the daemon asks its source only at its start, on a miss and when it is told to.
pub const IDLE: &str = "[refresh]\ninterval = '1h'\nfull_interval = '1h'\n";
pub const NO_METRICS: &str = "[metrics]\nlisten = 'off'\n";

pub fn site() -> Site {
    Site::generate(60)
}

/// The site, a user with a password and an expiry date, two netgroups, and an entry that is skipped.
pub fn ldif(site: &Site) -> String {
    let with_password = User::new("ana", 5001, FIRST_GID)
        .entry()
        .with("objectClass", "shadowAccount")
        .with("shadowExpire", "40000")
        .with("userPassword", format!("{{CRYPT}}{HASH}"));
    let admins = netgroup("admins").with("nisNetgroupTriple", "(-,ana,)");
    let staff = netgroup("staff")
        .with("nisNetgroupTriple", "(n1,u000007,cluster)")
        .with("memberNisNetgroup", "admins");
    let skipped = User::new("toor", 0, 0).entry();
    format!("{}{with_password}{admins}{staff}{skipped}", site.ldif())
}

fn netgroup(name: &str) -> Entry {
    Entry::new(format!("cn={name},{BASE}"))
        .with("objectClass", "nisNetgroup")
        .with("cn", name)
}

/// The site with so few users left that the guard refuses it.
pub fn shrunken_site() -> Site {
    let mut site = site();
    site.users.truncate(10);
    site
}

pub fn newcomer() -> User {
    User::new("newcomer", 5002, FIRST_GID)
}

/// Settings that both versions take. The last table is `[accounts]`, and is left open.
pub fn config(slapd: &Slapd) -> String {
    slapd::source(&[&slapd.uri()])
        + "[source.users]\nattributes = { password = 'userPassword' }\n"
        + IDLE
        + "[accounts]\nshadow = true\n"
}

/// Settings that only the new version takes, and that give its snapshot sections which the old one does not know. They
/// continue [`config`].
pub const WITH_NEW_SECTIONS: &str = "ssh_keys = true\n[access]\ndeny_users = ['u000001']\n";

pub fn use_warm(host: &Host) {
    let lines = ["passwd", "group", "shadow", "netgroup"].map(|database| (database, "files warm"));
    host.nsswitch_lines(&lines);
}

/// What root is told of users and groups: by enumeration, by name and by id. Each key must be found.
#[track_caller]
pub fn accounts(host: &Host) -> String {
    host.sh("getent -s warm passwd
        getent -s warm group
        getent passwd u000007 100059
        getent group g000003 700005
        id u000007")
}

/// [`accounts`], and the shadow entry and the netgroups of [`ldif`].
#[track_caller]
pub fn answers(host: &Host) -> String {
    let rest = host.sh("getent shadow ana; getent netgroup staff");
    format!("{}\n{rest}", accounts(host))
}
