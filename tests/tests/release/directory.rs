//! The directory that the fixtures were made from. It has every kind of record.

use nsswarm_lab::ldif::{BASE, Entry};
use nsswarm_lab::release::CAST;
use nsswarm_lab::{Group, Site, Slapd, SlapdOptions, User};

const STAFF: u32 = 5000;
const HASH: &str = "$6$salt$abcdefghijklmnopqrstuvwxyz";
const KEY: &str =
    "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEB";
const KEY_SCHEMA: &str = "attributetype ( 1.3.6.1.4.1.24552.500.1.1.1.13 NAME 'sshPublicKey' \
                          EQUALITY octetStringMatch SYNTAX 1.3.6.1.4.1.1466.115.121.1.40 )\n";

fn crowd() -> Site {
    Site::generate(20)
}

fn user(name: &str) -> User {
    let index = CAST.iter().position(|known| *known == name).unwrap();
    User::new(name, 5001 + index as u32, STAFF)
}

fn user_with_key(name: &str) -> Entry {
    user(name)
        .entry()
        .with("objectClass", "extensibleObject")
        .with("sshPublicKey", format!("{KEY} {name}"))
}

fn netgroup(name: &str) -> Entry {
    Entry::new(format!("cn={name},{BASE}"))
        .with("objectClass", "nisNetgroup")
        .with("cn", name)
}

/// An automount map with one line.
fn map(name: &str, key: &str, value: &str) -> [Entry; 2] {
    let map = Entry::new(format!("nisMapName={name},{BASE}"))
        .with("objectClass", "nisMap")
        .with("nisMapName", name);
    let line = Entry::new(format!("cn={key},{}", map.dn))
        .with("objectClass", "nisObject")
        .with("cn", key)
        .with("nisMapName", name)
        .with("nisMapEntry", value);
    [map, line]
}

/// ana has a password, cyril has expired, and toor is skipped for his uid of 0.
pub fn start_slapd() -> Slapd {
    let mut entries = vec![
        user_with_key("ana")
            .with("objectClass", "shadowAccount")
            .with("shadowExpire", "40000")
            .with("userPassword", format!("{{CRYPT}}{HASH}")),
        user_with_key("bob"),
        user("cyril")
            .entry()
            .with("objectClass", "shadowAccount")
            .with("shadowExpire", "10000"),
        user_with_key("dora"),
        user("emil").entry(),
        user("fay").entry(),
        User::new("toor", 0, 0).entry(),
        Group::new("staff", STAFF, &[]).entry(),
        Group::new("hpc", 6000, &["ana", "bob"]).entry(),
        netgroup("admins").with("nisNetgroupTriple", "(-,ana,)"),
        netgroup("operators")
            .with("nisNetgroupTriple", "(n1,bob,cluster)")
            .with("memberNisNetgroup", "admins"),
    ];
    entries.extend(map("auto.master", "/home", "auto.home"));
    entries.extend(map("auto.home", "ana", "-rw files:/home/ana"));
    let ldif: String = entries.iter().map(Entry::to_string).collect();
    let options = SlapdOptions {
        global: KEY_SCHEMA.into(),
        syncprov: true,
        ..SlapdOptions::default()
    };
    Slapd::start_with(&(crowd().ldif() + &ldif), options)
}

pub fn replace_fay_by_gus(slapd: &Slapd) {
    slapd.delete([user("fay").dn()]);
    slapd.apply(user("gus").entry());
    let hpc = format!("cn=hpc,ou=groups,{BASE}");
    slapd.modify(&hpc, "add", "memberUid", &["gus"]);
}

pub fn add_hugo(slapd: &Slapd) {
    slapd.apply(user("hugo").entry());
}

/// The bad change that a pin undoes.
pub fn break_anas_shell(slapd: &Slapd) {
    slapd.modify(&user("ana").dn(), "replace", "loginShell", &["/bin/broken"]);
}

/// Deletes so many users that the guard refuses it.
pub fn shrink(slapd: &Slapd) {
    slapd.delete(crowd().users.iter().map(User::dn));
}
