//! Two directories and the cluster's own accounts: the rules of each bind only its own users.

use nsswarm_lab::*;

use crate::common::*;

#[test]
fn a_rule_binds_no_namesake_uid_or_group_of_another_source() {
    sandbox::test(|| {
        let campus = Site {
            users: vec![User::new("ana", 5001, 100), User::new("bob", 5002, 100)],
            groups: vec![Group::new("ops", 7001, &["ana"])],
        };
        let lab = Site {
            users: vec![
                User::new("ana", 6001, 100),
                User::new("cy", 6002, 7001),
                User::new("di", 6003, 100),
            ],
            groups: vec![
                Group::new("ops", 7002, &["di", "bob"]),
                Group::new("far", 7003, &["bob"]),
            ],
        };
        let rules = |users: &[&str], program: &str| {
            install(program);
            role("rules")
                .with_all("sudoUser", users)
                .with("sudoHost", "ALL")
                .with("sudoCommand", program)
        };
        let of_campus = [
            rules(&["%ops", "%far", "%project", "di", "robot"], "/srv/campus"),
            grant("all", "ALL", "/usr/bin/id"),
            netgroup("both", &["(,ana,)".into()]),
        ];
        let of_lab = [
            rules(&["ana", "#5001", "%ops", "%far"], "/srv/lab"),
            role("defaults").with("sudoOption", "!authenticate"),
            netgroup("both", &["(,cy,)".into()]),
            netgroup("own", &["(,di,)".into()]),
            grant("netgroups", "+both", "/usr/bin/env").with("sudoUser", "+own"),
        ];
        let campus = start_slapd_on(389, &campus, &of_campus);
        let lab = start_slapd_on(390, &lab, &of_lab);
        let table = |slapd: &Slapd, keys| {
            slapd
                .source()
                .replace("[source]", &format!("[[source]]\n{keys}"))
        };
        let sources = table(&campus, "name = 'campus'")
            + &table(&lab, "name = 'lab'\nmembers_from = ['campus']");
        let fleet = Fleet::start(&sources);
        fleet.head.host.write(
            "/etc/nsswarm/site.d/own.toml",
            "[users.robot]\nuid = 64031\ngid = 7001\n[groups.project]\ngid = 90001\nmembers = ['bob']\n",
        );
        until("the node has the cluster's own account", || {
            fleet.refresh();
            getent("passwd", "robot").is_some()
        });

        let users = ["ana", "bob", "cy", "di", "robot"];
        let granted = |program| Vec::from_iter(users.into_iter().filter(|user| may(user, program)));
        assert_eq!(granted("/srv/campus"), ["ana"]);
        assert_eq!(granted("/srv/lab"), ["di"]);
        assert_eq!(granted("/usr/bin/id"), ["ana", "bob"]);
        assert_eq!(granted("/usr/bin/env"), ["di"]);
        let is_spared = |user: &&str| {
            command("sudo")
                .args(["-l", "-U", user])
                .finish()
                .stdout
                .contains("!authenticate")
        };
        assert_eq!(
            Vec::from_iter(["ana", "di"].into_iter().filter(is_spared)),
            ["di"]
        );
    });
}
