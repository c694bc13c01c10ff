//! A fetch that succeeds and looks wrong changes nothing, and yet cannot wedge a node.

use nsswarm_lab::*;

use crate::common::*;

fn keeping_users(site: &Site, users: usize) -> Site {
    Site {
        users: site.users[..users].to_vec(),
        groups: site.groups.clone(),
    }
}

#[test]
fn shrunken_directory_is_refused_until_forced() {
    sandbox::test(|| {
        let site = Site::generate(1000);
        let few_groups = Site {
            groups: site.groups[..40].to_vec(),
            ..site.clone()
        };
        let mut no_members = site.clone();
        no_members
            .groups
            .iter_mut()
            .for_each(|group| group.members.clear());
        let mut slapd = Slapd::start(&site.ldif());
        let daemon = serve(&(slapd.source() + MANUAL));
        let cases = [
            (keeping_users(&site, 0), "users"),
            (keeping_users(&site, 40), "users"),
            (few_groups, "groups"),
            (no_members, "member"),
        ];
        for (shrunken, what) in cases {
            slapd.restart_with(&shrunken.ldif());
            assert_refresh_refused(&daemon, &[what, "--force"], &site);
            assert_eq!(daemon.nsswarm(&["refresh", "--force"]).code(), 0);
            assert_serves(&shrunken);
            assert_eq!(daemon.health(), 0);
            slapd.restart_with(&site.ldif());
            daemon.refresh();
        }
    });
}

#[test]
fn access_rule_that_hides_members_is_refused() {
    sandbox::test(|| {
        let site = Site::generate(200);
        let mut slapd = Slapd::start(&site.ldif());
        let daemon = serve(&(slapd.source() + MANUAL));
        slapd.options.database =
            "access to attrs=memberUid by * none\naccess to * by * read".into();
        slapd.restart();
        assert_refresh_refused(&daemon, &["member"], &site);
    });
}

#[test]
fn losses_up_to_the_percentage_or_of_ten_are_accepted() {
    sandbox::test(|| {
        let site = Site::generate(100);
        let daemon = serve(&(site.write_files(ACCOUNTS) + MANUAL));
        let refresh = |users, arguments: &[&str]| {
            keeping_users(&site, users).write_files(ACCOUNTS);
            daemon.nsswarm(arguments).code()
        };
        for (users, code) in [(74, 1), (75, 0), (74, 1), (80, 0)] {
            assert_eq!(refresh(users, &["refresh"]), code, "down to {users}");
        }
        assert_eq!(refresh(13, &["refresh", "--force"]), 0);
        for (users, code) in [(2, 1), (3, 0), (0, 1)] {
            assert_eq!(refresh(users, &["refresh"]), code, "down to {users}");
        }
    });
}

#[test]
fn guard_holds_across_a_restart_and_a_reboot() {
    sandbox::test(|| {
        let site = Site::generate(200);
        let mut daemon = serve(&(site.write_files(ACCOUNTS) + MANUAL));
        daemon.kill();
        keeping_users(&site, 40).write_files(ACCOUNTS);
        for _ in ["restart", "reboot"] {
            daemon.restart();
            assert_refresh_refused(&daemon, &["users"], &site);
            daemon.power_off();
        }
    });
}

#[test]
fn edits_and_new_accounts_land_while_the_guard_holds() {
    sandbox::test(|| {
        let mut site = Site::generate(200);
        let slapd = Slapd::start(&site.ldif());
        let timers =
            "[refresh]\ninterval = \"200ms\"\nfull_interval = \"2h\"\nmiss_timeout = \"20s\"\n";
        let daemon = serve(&(slapd.source() + timers));
        // A poll after the first few deletions would rightly take those.
        daemon.freeze();
        slapd.delete(site.users[40..].iter().map(User::dn));
        daemon.thaw();
        assert_refresh_refused(&daemon, &["users"], &site);

        site.users.push(newcomer("ana", 5001));
        slapd.apply(site.users[200].entry());
        assert_eq!(getent("passwd", "ana"), Some(site.users[200].line()));
        site.users[0].shell = "/bin/zsh".into();
        slapd.modify(&site.users[0].dn(), "replace", "loginShell", &["/bin/zsh"]);
        until("the edit lands", || {
            getent("passwd", "u000000") == Some(site.users[0].line())
        });
        assert_serves(&site);
        assert_eq!(daemon.health(), 1, "a good check does not hide the refusal");
    });
}

#[test]
fn new_nis_account_lands_while_the_guard_holds() {
    sandbox::test(|| {
        let mut site = Site::generate(200);
        let mut ypserv = Ypserv::start(&site);
        let daemon = serve(&(ypserv.source() + ON_MISS));
        let mut shrunken = keeping_users(&site, 40);
        ypserv.publish(&shrunken);
        assert_refresh_refused(&daemon, &["users"], &site);

        let ana = newcomer("ana", 5001);
        shrunken.users.push(ana.clone());
        ypserv.publish(&shrunken);
        assert_eq!(getent("passwd", "ana"), Some(ana.line()));
        site.users.push(ana);
        assert_serves(&site);
    });
}

#[test]
fn lasting_shrink_is_accepted_in_time_but_an_empty_directory_never() {
    sandbox::test(|| {
        let site = Site::generate(200);
        let timers = "[refresh]\ninterval = \"100ms\"\nfull_interval = \"300ms\"\naccept_shrink_after = \"2s\"\n";
        let daemon = serve(&(site.write_files(ACCOUNTS) + timers));
        let shrunken = keeping_users(&site, 40);
        let ((), took) = timed(|| {
            shrunken.write_files(ACCOUNTS);
            until("the shrink is accepted", || daemon.status()["users"] == 40);
        });
        // The first refusal may be stored in whole seconds.
        assert!(took.as_secs() >= 1, "accepted after {took:?}");
        assert_serves(&shrunken);

        keeping_users(&site, 0).write_files(ACCOUNTS);
        until("the refusal", || daemon.health() == 1);
        let_pass(3.0);
        assert_refresh_refused(&daemon, &["users"], &shrunken);
    });
}

#[test]
fn changed_source_settings_lift_the_guard() {
    sandbox::test(|| {
        let site = Site::generate(200);
        let slapd = Slapd::start(&site.ldif());
        let daemon = serve(&(slapd.source() + MANUAL));
        daemon.reload(&(slapd.source() + "[source.users]\nfilter = \"(uid=u00000*)\"\n" + MANUAL));
        until("the narrower filter applies", || {
            daemon.status()["users"] == 10
        });
        assert_serves(&keeping_users(&site, 10));
    });
}
