//! A second, rebuilt or restored head lifts no block, empties no node and lets nobody back in.

use nsswarm_lab::daemon::DURABLE;
use nsswarm_lab::ldif::{self, BASE};
use nsswarm_lab::*;

use crate::common::*;

fn files(users: u32) -> String {
    Site::generate(users).write_files(ACCOUNTS)
}

#[test]
fn a_block_holds_when_the_node_goes_over_to_a_head_that_lacks_it() {
    sandbox::test(|| {
        let mut first = start_head("first", &files(20), "");
        let second = start_head("second", &files(20), "");
        let mut node = serve(&bundle(&["first", "second"]), "");
        first.host.nsswarm_exits("block u000002", 0);
        node.refresh();
        assert!(refuses("u000002"));

        first.kill();
        first.host.remove_folder("/srv/first");
        files(21);
        second.refresh();
        node.refresh();
        assert!(admits("u000020"), "the node is not on the second head");
        assert!(refuses("u000002"));
        node.power_off();
        node.restart();
        assert!(refuses("u000002"));
    });
}

#[test]
fn peers_share_blocks_and_unblocks_both_ways() {
    sandbox::test(|| {
        let start = |name: &str, own: u16, other: u16| {
            let keys =
                format!("listen = \"127.0.0.1:{own}\"\npeers = [\"http://127.0.0.1:{other}/\"]\n");
            let config = files(20) + "[metrics]\nlisten = \"off\"\n" + &publish(name) + &keys;
            Daemon::serve_on(&Host::node(name), &config)
        };
        let first = start("first", 19277, 19278);
        let second = start("second", 19278, 19277);
        let node = serve(&bundle(&["second"]), "");

        for (giver, taker, user) in [(&first, &second, "u000001"), (&second, &first, "u000002")] {
            let block = format!("block {user} --reason shared");
            giver.host.nsswarm_exits(&block, 0);
            until("the peer has the block", || {
                blocks_of(taker).iter().any(|block| block["user"] == user)
            });
            assert!(!pam::admits(&taker.host, user));
            assert_eq!(blocks_of(taker)[0]["reason"], "shared");
            until("the node has the block", || {
                node.refresh();
                refuses(user)
            });

            taker.host.nsswarm_exits(&format!("unblock {user}"), 0);
            until("the block is lifted everywhere", || {
                node.refresh();
                pam::admits(&giver.host, user) && admits(user)
            });
            assert!(pam::admits(&taker.host, user));
        }
    });
}

#[test]
fn a_rebuilt_head_lifts_a_block_that_it_never_knew_only_by_unblock() {
    sandbox::test(|| {
        let mut head = start_head("head", &files(20), "");
        head.host.nsswarm_exits("block u000001 u000002", 0);
        let node = serve(&bundle(&["head"]), "");
        rebuild(&mut head, &files(21));
        assert!(blocks_of(&head).is_empty());
        node.refresh();
        assert!(admits("u000020"));
        assert!(refuses("u000001") && refuses("u000002"));

        head.host.nsswarm_exits("unblock u000002", 0);
        node.refresh();
        assert!(refuses("u000001") && admits("u000002"));
    });
}

#[test]
fn a_head_restored_from_an_old_backup_undoes_no_block_and_no_unblock() {
    sandbox::test(|| {
        let mut head = start_head("head", &files(20), "");
        let node = serve(&bundle(&["head"]), "");
        head.host.nsswarm_exits("block u000002 u000003", 0);
        head.host.nsswarm_exits("unblock u000002", 0);
        head.terminate();
        head.host
            .sh(&format!("tar -cPf /srv/backup.tar {DURABLE} /srv/head"));
        head.restart();
        head.host.nsswarm_exits("block u000001 u000002", 0);
        head.host.nsswarm_exits("unblock u000003", 0);
        node.refresh();

        head.power_off();
        head.host.sh(&format!(
            "rm -r {DURABLE} /srv/head; tar -xPf /srv/backup.tar"
        ));
        files(21);
        head.restart();
        head.refresh();
        node.refresh();
        assert!(admits("u000020"), "the node does not follow the head");
        assert!(refuses("u000001"), "a block that the backup lacks");
        assert!(refuses("u000002"), "a block after an unblock in the backup");
        assert!(admits("u000003"), "a block in the backup, lifted since");
    });
}

#[test]
fn a_rebuilt_head_with_a_wrong_base_empties_no_node_and_locks_nobody_out() {
    sandbox::test(|| {
        let slapd = start_slapd(100);
        let mut lone = User::new("lone", 5000, 5000).entry();
        lone.dn = format!("uid=lone,ou=few,{BASE}");
        slapd.apply(format!("{}{lone}", ldif::unit("few")));
        let mut head = start_head("head", &slapd.source(), "");
        head.host.nsswarm_exits("block u000002", 0);
        let node = serve(&bundle(&["head"]), "");

        let wrong_base = slapd.source().replace(BASE, &format!("ou=few,{BASE}"));
        rebuild(&mut head, &wrong_base);
        assert_eq!(head.status()["users"], 1);
        nsswarm("refresh", 1);
        assert_eq!(sh("getent -s warm passwd").lines().count(), 101);
        assert!(refuses("u000002") && admits("u000003"));
        assert_eq!(node.health(), 1);

        rebuild(&mut head, &slapd.source());
        node.refresh();
        assert!(refuses("u000002") && admits("u000003"));
        assert_eq!(node.health(), 0);
    });
}

#[test]
fn a_node_holds_the_names_that_a_rebuilt_head_lacks_until_that_head_is_forced() {
    sandbox::test(|| {
        let mut head = start_head("head", &files(100), "");
        let mut node = serve(&bundle(&["head"]), "");
        let mut site = Site::generate(100);
        site.users.truncate(40);
        rebuild(&mut head, &site.write_files(ACCOUNTS));
        try_refresh(&node);
        assert!(is_holding(&node));
        assert_eq!(sh("getent -s warm passwd").lines().count(), 100);
        assert!(refuses("u000090") && admits("u000003"));

        // Neither the head's next edition nor a reboot ends the hold.
        site.users.push(User::new("newcomer", 5000, 5000));
        site.write_files(ACCOUNTS);
        head.refresh();
        node.power_off();
        node.restart();
        try_refresh(&node);
        assert!(refuses("u000090") && admits("newcomer"));
        assert_eq!(node.health(), 1);

        head.host.nsswarm_exits("refresh --force", 0);
        node.refresh();
        assert_eq!(getent("passwd", "u000090"), None);
        assert_eq!(node.health(), 0);
    });
}

#[test]
fn a_node_keeps_the_expiry_dates_that_a_rebuilt_head_cannot_see_until_that_head_is_forced() {
    sandbox::test(|| {
        let mut slapd = start_slapd(40);
        expire(&slapd, 0..12);
        let mut head = start_head("head", &slapd.source(), "");
        let node = serve(&bundle(&["head"]), "");
        hide_expiry_dates(&mut slapd);
        rebuild(&mut head, &slapd.source());
        assert!(pam::admits(&head.host, "u000001"));
        try_refresh(&node);
        assert!(is_holding(&node));
        assert!(refuses("u000001") && admits("u000020"));

        slapd.delete(dns(20..21));
        head.refresh();
        try_refresh(&node);
        assert!(refuses("u000001") && !admits("u000020"));

        head.host.nsswarm_exits("refresh --force", 0);
        node.refresh();
        assert!(admits("u000001"));
        assert_eq!(node.health(), 0);
    });
}

#[test]
fn hidden_members_of_a_heads_own_deny_group_stay_out_of_that_host_alone() {
    sandbox::test(|| {
        let mut slapd = start_slapd(20);
        slapd.apply(format!(
            "dn: cn=banned,ou=groups,{BASE}\nobjectClass: posixGroup\ncn: banned\ngidNumber: 900\nmemberUid: u000001\n"
        ));
        let rules = "[access]\nscope = 'host'\ndeny_groups = ['banned']\n";
        let head = start_head("head", &slapd.source(), rules);
        let node = serve(&bundle(&["head"]), "");
        slapd.options.database = format!(
            "access to dn=cn=banned,ou=groups,{BASE} attrs=memberUid by * none\naccess to * by * read"
        );
        slapd.terminate();
        slapd.restart();
        try_refresh(&head);
        try_refresh(&node);
        assert!(is_holding(&head) && !pam::admits(&head.host, "u000001"));
        assert!(admits("u000001"));
    });
}
