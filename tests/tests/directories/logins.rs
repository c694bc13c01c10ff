//! What OpenLDAP and Active Directory say against a login, and `[access] filter`.

use std::time::{SystemTime, UNIX_EPOCH};

use nsswarm_core::entries::Login;
use nsswarm_lab::ldif::{BASE, Entry};
use nsswarm_lab::*;

use crate::common::*;
use crate::node::Node;

/// 2020-01-02 12:00:00 UTC.
const NOON: i64 = 1_577_966_400;

fn user(name: &str) -> User {
    User::new(name, 5000 + u32::from(name.as_bytes()[0]), 800)
}

fn policy(name: &str, seconds: &str) -> Entry {
    Entry::new(format!("cn={name},{BASE}"))
        .with_all("objectClass", ["device", "pwdPolicy"])
        .with("cn", name)
        .with("pwdAttribute", "userPassword")
        .with("pwdLockout", "TRUE")
        .with("pwdMaxFailure", "1")
        .with("pwdLockoutDuration", seconds)
}

#[test]
fn ppolicy_locks_and_expiry_dates_are_read_without_shadow() {
    sandbox::test(|| {
        let locked = |name, time| user(name).entry().with("pwdAccountLockedTime", time);
        let entries = [
            policy("default", "600"),
            policy("short", "60"),
            user("ana").entry().with("userPassword", "right"),
            locked("bob", "000001010000Z"),
            locked("cy", "20200102120000Z").with("pwdPolicySubentry", format!("cn=short,{BASE}")),
            locked("di", "20200102120000Z").with("pwdPolicySubentry", format!("cn=hidden,{BASE}")),
            user("ed")
                .entry()
                .with("objectClass", "shadowAccount")
                .with("shadowExpire", "2"),
        ];
        let options = SlapdOptions {
            global: "moduleload ppolicy".into(),
            database: format!("overlay ppolicy\nppolicy_default cn=default,{BASE}"),
            ..Default::default()
        };
        let slapd = Slapd::start_with(&directory(&entries), options);
        let mut node = Node::fetched(&slapd.source());
        assert_eq!(node.login("ana"), Login::default());
        assert!(node.login("bob").disabled);
        assert_eq!(node.login("cy").locked_until, Some(NOON + 60));
        assert_eq!(node.login("di").locked_until, Some(i64::MAX));
        assert_eq!(node.login("ed").expires, Some(2 * 86_400));

        let now = || {
            SystemTime::now()
                .duration_since(UNIX_EPOCH)
                .unwrap()
                .as_secs() as i64
        };
        let before = now();
        let wrong = [
            "-x",
            "-H",
            &slapd.uri(),
            "-D",
            &user("ana").dn(),
            "-w",
            "wrong",
        ];
        assert_eq!(command("ldapwhoami").args(wrong).finish().code(), 49);
        node.check().unwrap();
        let locked_at = node.login("ana").locked_until.unwrap() - 600;
        assert!((before - 1..=now()).contains(&locked_at));
    });
}

#[test]
fn access_filter_is_put_to_the_directory_in_fetches_checks_and_lookups() {
    sandbox::test(|| {
        let member = |name| user(name).entry().with("ou", "hpc");
        let slapd = Slapd::start(&directory(&[member("ana"), user("bob").entry()]));
        let mut node = Node::fetched(&(slapd.source() + "[access]\nfilter = \"ou=hpc\"\n"));
        let verdicts =
            |node: &Node, names: [&str; 2]| names.map(|name| node.login(name).filtered_out);
        assert_eq!(verdicts(&node, ["ana", "bob"]), [false, true]);

        slapd.modify(&user("ana").dn(), "delete", "ou", &[]);
        slapd.modify(&user("bob").dn(), "add", "ou", &["hpc"]);
        node.check().unwrap();
        assert_eq!(verdicts(&node, ["ana", "bob"]), [true, false]);

        slapd.apply(joined(&[member("cy"), user("di").entry()]));
        node.find("cy").unwrap();
        node.find("di").unwrap();
        assert_eq!(verdicts(&node, ["cy", "di"]), [false, true]);

        // A filter that the server cannot evaluate is true neither way round.
        let node = Node::fetched(&(slapd.source() + "[access]\nfilter = \"(!(unheardOf=1))\"\n"));
        assert_eq!(verdicts(&node, ["ana", "bob"]), [true, true]);
    });
}

#[test]
fn an_edit_between_the_filters_search_and_the_entries_changes_no_verdict() {
    sandbox::test(|| {
        let names = Vec::from_iter((0..300).map(|number| format!("u{number}")));
        let member =
            |(name, uid): (&String, u32)| User::new(name, uid, 100).entry().with("ou", "hpc");
        let slapd = Slapd::start(&directory(&Vec::from_iter(
            names.iter().zip(5000..).map(member),
        )));
        let mut node = Node::fetched(&(slapd.source() + "[access]\nfilter = \"ou=hpc\"\n"));
        let edit = |name| {
            ldif::change(
                &User::new(name, 0, 0).dn(),
                "replace",
                "description",
                &["new"],
            )
        };
        let edits: String = names.iter().map(String::as_str).map(edit).collect();
        std::thread::scope(|scope| {
            let editing = scope.spawn(|| slapd.apply(&edits));
            while !editing.is_finished() {
                node.check().unwrap();
                let refused = names.iter().find(|name| node.login(name).filtered_out);
                assert_eq!(refused, None);
            }
        });
    });
}

#[test]
fn filter_on_member_of_follows_a_group_that_is_not_fetched() {
    sandbox::test(|| {
        let options = SlapdOptions {
            global: "moduleload memberof".into(),
            database: "overlay memberof".into(),
            syncprov: true,
            ..Default::default()
        };
        let slapd = Slapd::start_with(
            &directory(&[user("ana").entry(), user("bob").entry()]),
            options,
        );
        let group = format!("cn=hpc,{BASE}");
        let entry = Entry::new(&group)
            .with("objectClass", "groupOfNames")
            .with("cn", "hpc");
        slapd.apply(entry.with("member", user("ana").dn()));
        let mut node = Node::fetched(&format!(
            "{}[access]\nfilter = \"(memberOf={group})\"\n",
            slapd.source()
        ));
        assert!(!node.login("ana").filtered_out && node.login("bob").filtered_out);

        slapd.modify(&group, "replace", "member", &[&user("bob").dn()]);
        node.check().unwrap();
        assert!(node.login("ana").filtered_out && !node.login("bob").filtered_out);
        assert!(node.check().unwrap().entries.is_empty());
    });
}

#[test]
fn active_directory_disables_locks_expires_and_filters() {
    sandbox::test(|| {
        let enabled = |name, rid| samba::user(name, rid).with("userAccountControl", "544");
        let samba = Samba::start(&joined(&[
            enabled("ana", 2001),
            samba::user("off", 2002).with("userAccountControl", "514"),
            enabled("old", 2003).with("accountExpires", "132224400000000000"),
            enabled("locked", 2004).with("lockoutTime", "132224400000000000"),
            samba::group("hpc", 3001, &["ana", "old"]),
        ]));
        let access = format!("[access]\nfilter = \"(memberOf={})\"\n", samba::dn("hpc"));
        let mut node = Node::fetched(&(samba.source() + "id_mapping = true\n" + &access));
        assert_eq!(node.login("ana"), Login::default());
        assert!(node.login("off").disabled && node.login("off").filtered_out);
        assert_eq!(node.login("old").expires, Some(NOON));
        assert_eq!(node.login("locked").locked_until, Some(NOON + 30 * 60));
        assert_eq!(node.fetch().unwrap().warnings, [""; 0]);

        samba.modify(&samba::dn("hpc"), "delete", "member", &[&samba::dn("ana")]);
        node.check().unwrap();
        assert!(node.login("ana").filtered_out);
    });
}
