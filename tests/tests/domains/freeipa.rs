//! A client of FreeIPA goes from sssd to nsswarm.

use nsswarm_lab::ipa::{self, HOST, Ipa};
use nsswarm_lab::ldif::Entry;
use nsswarm_lab::*;

use crate::common::*;

fn entries() -> Vec<Entry> {
    vec![
        ipa::user("ana", 5000),
        ipa::user("bob", 5001),
        ipa::user("cy", 5002),
        ipa::group("staff1", Some(ipa::GID)),
        ipa::group("inner", None).with("member", ipa::user_dn("ana")),
        ipa::group("outer", None).with("member", ipa::group_dn("inner")),
        ipa::view("hpc"),
        ipa::user_override("hpc", "bob").with("loginShell", "/bin/bash"),
        ipa::host(HOST).with("ipaAssignedIDView", ipa::view_dn("hpc")),
        ipa::host_group("nodes").with("member", ipa::host_dn(HOST)),
        ipa::managed_netgroup("nodes"),
        ipa::netgroup("team").with("memberUser", ipa::user_dn("cy")),
        ipa::service("sshd"),
        ipa::service("cron"),
        ipa::hbac_rule("ssh")
            .with("memberUser", ipa::group_dn("outer"))
            .with("memberHost", ipa::host_group_dn("nodes"))
            .with("memberService", ipa::service_dn("sshd")),
        ipa::hbac_rule("any")
            .with("memberUser", ipa::user_dn("bob"))
            .with("hostCategory", "all")
            .with("serviceCategory", "all"),
        ipa::sudo_command("passwd", "/usr/bin/passwd"),
        ipa::sudo_rule("most")
            .with("memberUser", ipa::user_dn("bob"))
            .with("hostCategory", "all")
            .with("cmdCategory", "all")
            .with("memberDenyCmd", ipa::sudo_command_dn("passwd")),
        ipa::subids("ana", 1 << 31),
    ]
}

#[track_caller]
fn assert_logins_and_names(host: &Host) {
    let logins = ["ana", "bob", "cy"].map(|name| [("sshd", name), ("cron", name)]);
    let admitted = [true, false, true, true, false, false];
    assert_eq!(verdicts(host, logins.as_flattened()), admitted);
    assert!(
        host.getent("passwd", "bob")
            .unwrap()
            .ends_with(":/bin/bash")
    );
    assert_has(
        host.getent("netgroup", "team").unwrap(),
        "(-,cy,example.org)",
    );
    assert_has(host.getent("netgroup", "nodes").unwrap(), HOST);
}

fn may_sudo(program: &str) -> bool {
    let list = ["-l", "-U", "bob", program];
    command("sudo").args(list).finish().succeeded()
}

#[track_caller]
fn assert_sudo_and_subids() {
    assert!(may_sudo("/usr/bin/id") && !may_sudo("/usr/bin/passwd"));
    assert!(sh("getsubids ana").ends_with(" 2147483648 65536"));
}

#[test]
fn logins_names_sudo_rules_and_subordinate_ids_outlast_sssd_and_the_server() {
    sandbox::test(|| {
        let mut server = Ipa::start_enrolled(entries());
        let local = Host::local();
        let databases = ["passwd", "group", "netgroup", "sudoers"].map(|it| (it, "files sss"));
        local.nsswitch_lines(&[&databases[..], &[("subid", "sss")]].concat());
        install_pam_sss();
        let mut sssd = server.sssd("ana");
        assert_logins_and_names(&local);
        until("sssd has fetched the sudo rules", || {
            may_sudo("/usr/bin/id")
        });
        assert_sudo_and_subids();

        let offers = nsswarm("init", 0);
        assert_has(&offers, "`nsswarm init --sudo` takes them over");
        assert_has(&offers, "`nsswarm init --subids` takes them over");
        nsswarm("init --force --sudo --subids", 0);
        let head = start_head();

        // The trial must object to another view, another host, other ranges and no sudo rules.
        let right = read(daemon::CONFIG);
        let wrong = right
            .replace("[source.ipa]\n", "")
            .replace("[source]", "[source]\nsudo_rules = false")
            .replace("[access]", "[access]\nnode_name = 'other.example.org'")
            .replace("[subids]", "[subids]\nfirst_uid = 4000");
        head.reload(&wrong);
        nsswarm("refresh --force", 0);
        let objections = nsswarm("enable", 1);
        for part in [
            "passwd bob: shell",
            "login ana through sshd",
            "sudo bob: warm refuses sudo -u root -- /usr/bin/id; sss allows",
            "subids ana: uid",
        ] {
            assert_has(&objections, part);
        }
        head.reload(&right);
        nsswarm("refresh --force", 0);

        let verified = local.nsswarm_json("verify --against sss --json");
        assert_eq!(verified["differences"], serde_json::json!([]));
        assert!(verified["sudo_users"] == 3 && verified["subid_users"] == 3);
        assert_eq!(verified["netgroups"], 2);
        assert_has(enable(&local, ""), "no user would gain or lose anything");
        sssd.terminate();
        server.kill();
        assert_logins_and_names(&local);
        assert_sudo_and_subids();
        assert_logins_and_names(&start_node("node", &head).host);
    });
}
