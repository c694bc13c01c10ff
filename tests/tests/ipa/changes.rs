//! A running node follows the ID view and the netgroups.

use nsswarm_lab::ldif::BASE;
use nsswarm_lab::*;

/// Only a change notification brings a change, and the guard holds none.
const WATCHING: &str = "[source.ipa]\n[refresh]\ninterval = \"1h\"\nfull_interval = \"2h\"\n\
    on_miss = false\nwatch = true\nmax_shrink_percent = 100\n";
/// Only a miss does, which a loaded machine has time to answer.
const ON_MISS: &str =
    "[source.ipa]\n[refresh]\ninterval = \"1h\"\nfull_interval = \"2h\"\nmiss_timeout = \"20s\"\n";

fn serve(config: &str) -> Daemon {
    let lines = ["passwd", "group", "netgroup"].map(|database| (database, "files warm"));
    Host::local().nsswitch_lines(&lines);
    Daemon::start(config)
}

#[track_caller]
fn until_ends_with(database: &str, key: &str, end: &str) {
    until(&format!("{key} ends with {end}"), || {
        getent(database, key).is_some_and(|line| line.trim_end().ends_with(end))
    });
}

#[test]
fn a_watching_node_follows_its_view_and_its_netgroups() {
    sandbox::test(|| {
        let copy = ipa::entry(&format!("cn=team,cn=ng,cn=compat,{BASE}"), &["nisNetgroup"]);
        let server = Ipa::start([
            ipa::user("ana", 5000),
            ipa::user("bob", 5001),
            ipa::group("inner", None).with("member", ipa::user_dn("ana")),
            ipa::group("outer", None).with("member", ipa::group_dn("inner")),
            ipa::view("hpc"),
            ipa::user_override("hpc", "ana").with("loginShell", "/bin/zsh"),
            ipa::host(ipa::HOST),
            ipa::host_group("nodes"),
            ipa::netgroup("team").with("memberUser", ipa::group_dn("outer")),
            ipa::entry(&format!("cn=compat,{BASE}"), &["nsContainer"]),
            ipa::entry(&format!("cn=ng,cn=compat,{BASE}"), &["nsContainer"]),
            copy.with("nisNetgroupTriple", "(-,stale,example.org)"),
        ]);
        let daemon = serve(&(server.source() + WATCHING));
        until_ends_with("netgroup", "team", " (-,ana,example.org)");
        let status = daemon.status().to_string();
        assert!(!status.contains("same name"), "{status}");

        let inner = ipa::group_dn("inner");
        server.modify(&inner, "replace", "member", &[&ipa::user_dn("bob")]);
        until_ends_with("netgroup", "team", " (-,bob,example.org)");
        server.delete(&ipa::user_dn("bob"));
        until_ends_with("netgroup", "team", "team");
        let host = ipa::host_dn(ipa::HOST);
        server.modify(&ipa::host_group_dn("nodes"), "add", "member", &[&host]);
        until_ends_with("netgroup", "nodes", "(labnode.example.org,-,example.org)");
        server.delete(&ipa::netgroup_dn("team"));
        until("the netgroup is gone", || {
            getent("netgroup", "team").is_none()
        });

        until_ends_with("passwd", "ana", ":/bin/sh");
        server.modify(&host, "add", "ipaAssignedIDView", &[&ipa::view_dn("hpc")]);
        until_ends_with("passwd", "ana", ":/bin/zsh");
        server.delete(&ipa::user_override("hpc", "ana").dn);
        until_ends_with("passwd", "ana", ":/bin/sh");
    });
}

#[test]
fn a_new_user_is_first_served_with_their_override() {
    sandbox::test(|| {
        let server = Ipa::start([
            ipa::user("ana", 5000),
            ipa::view("hpc"),
            ipa::host(ipa::HOST).with("ipaAssignedIDView", ipa::view_dn("hpc")),
        ]);
        let daemon = serve(&(server.source() + ON_MISS));
        daemon.refresh();
        for (name, uid, asked) in [
            ("bob", 5001, "bob"),
            ("cy", 5002, "cy2"),
            ("di", 5003, "7003"),
        ] {
            let moved = (uid + 2000).to_string();
            server.apply(ipa::user(name, uid));
            let change = ipa::user_override("hpc", name).with("uidNumber", &moved);
            server.apply(change.with("uid", format!("{name}2")));
            let line = getent("passwd", asked).expect("the new user");
            let fields = Vec::from_iter(line.split(':'));
            assert_eq!([fields[0], fields[2]], [format!("{name}2"), moved]);
        }

        server.delete(&ipa::user_override("hpc", "bob").dn);
        server.delete(&ipa::user_dn("cy"));
        daemon.nsswarm(&["refresh", "--user", "bob2"]);
        daemon.nsswarm(&["refresh", "--user", "cy2"]);
        assert!(getent("passwd", 5001).unwrap().starts_with("bob:"));
        assert_eq!(getent("passwd", "cy2"), None);
    });
}
