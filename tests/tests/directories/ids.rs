//! Ids from a SID's RID and ids with an offset, with real nslcd as the reference.

use nsswarm_lab::samba::{self, DOMAIN_SID, group, user};
use nsswarm_lab::*;

use crate::common::*;

const OFFSETS: &str = "uid_offset = 100000\ngid_offset = 200000\n";
const NSLCD_OFFSETS: &str = "nss_uid_offset 100000\nnss_gid_offset 200000\n";

/// The name and the ids that each user and group has, by name and by id.
fn answers(users: &[&str], groups: &[&str]) -> Vec<String> {
    let mut answers = Vec::new();
    for user in users {
        let line = getent("passwd", user);
        answers.push(format!(
            "{:?}",
            line.map(|line| [0, 2, 3].map(|at| field(&line, at)))
        ));
    }
    for group in groups {
        let line = getent("group", group);
        answers.push(format!(
            "{:?}",
            line.map(|line| [0, 2].map(|at| field(&line, at)))
        ));
    }
    answers
}

#[test]
fn rids_are_the_ids_that_nslcd_gives_in_a_fetch_a_check_and_a_lookup() {
    sandbox::test(|| {
        let accounts = [user("ana", 2001), group("eng", 3001, &["ana"])];
        let samba = Samba::start(&joined(&accounts));
        let sid = format!("objectSid:{DOMAIN_SID}");
        let _nslcd = peers::nslcd(&format!(
            "uri {}\nbase {}\nbinddn {}\nbindpw {}\ntls_cacertfile {}\nreferrals no\n{NSLCD_OFFSETS}\
             nss_min_uid 101000\nfilter passwd (objectClass=user)\nfilter group (objectClass=group)\n\
             map passwd uid sAMAccountName\nmap passwd uidNumber {sid}\n\
             map passwd gidNumber primaryGroupID\nmap group gidNumber {sid}\n",
            samba::URI,
            samba::BASE,
            samba::READER_DN,
            samba::PASSWORD,
            samba.ca_file.display()
        ));
        let users = ["ana", "102001", "2001", "Administrator", "100500"];
        let groups = [
            "eng",
            "203001",
            "3001",
            "200513",
            "Administrators",
            "200544",
        ];
        let answers = || answers(&users, &groups);
        nsswitch("files ldap");
        let expected = answers();
        assert!(found("passwd", "ana").contains(":102001:200513:"));

        let tables = format!(
            "{OFFSETS}[source.users]\nfilter = '(objectClass=user)'\n\
             attributes = {{ name = 'sAMAccountName', uid = '{sid}', gid = 'primaryGroupID' }}\n\
             [source.groups]\nfilter = '(objectClass=group)'\nattributes = {{ gid = '{sid}' }}\n\
             [accounts]\nmin_uid = 101000\n"
        );
        for (schema, rid) in [("ad", 4000), ("rfc2307bis", 5000)] {
            let source = samba.source().replace("\"ad\"", &format!("{schema:?}")) + &tables;
            let daemon = serve(&(source.clone() + ON_MISS));
            assert_eq!(answers(), expected, "{schema}");
            // nslcd loses this group: for members it compares nss_min_uid with the bare RID.
            assert_eq!(groups_of("ana"), Some(vec![200_513, 203_001]));

            let name = |step: u32| format!("new{}", rid + step);
            let new = [user(&name(1), rid + 1), user(&name(2), rid + 2)];
            samba.add(joined(&new) + &group(&name(3), rid + 3, &[]).to_string());
            assert_eq!(
                field(&found("passwd", name(1)), 2),
                (100_001 + rid).to_string()
            );
            assert_eq!(field(&found("passwd", 100_002 + rid), 0), name(2));
            assert_eq!(field(&found("group", 200_003 + rid), 0), name(3));

            daemon.reload(&(source + CHECKING));
            samba.add(user(&name(4), rid + 4));
            until("a check brings the user", || {
                getent("passwd", 100_004 + rid).is_some()
            });
            assert_equals_a_full_fetch(&daemon);
        }

        let other_domain = tables.replace(DOMAIN_SID, "S-1-5-21-1-2-3");
        let node = crate::node::Node::fetched(&(samba.source() + &other_domain));
        assert_eq!(node.count(nsswarm_core::entries::EntryKind::User), 0);
    });
}

#[test]
fn offsets_move_numbers_as_in_nslcd() {
    sandbox::test(|| {
        let ana = User::new("ana", 5, 7);
        let lab = Group::new("lab", 8, &["ana"]);
        let slapd = Slapd::start(&directory(&[ana.entry(), lab.entry()]));
        let _nslcd = peers::nslcd(&(peers::nslcd_config(&slapd.uri()) + NSLCD_OFFSETS));
        let users = ["ana", "100005", "5"];
        let answers = || (answers(&users, &["lab", "200008", "8"]), groups_of("ana"));
        nsswitch("ldap");
        let expected = answers();
        let _daemon = serve(&(slapd.source() + OFFSETS + ON_MISS));
        assert_eq!(answers(), expected);
        assert!(found("passwd", "ana").contains(":100005:200007:"));
        slapd.apply(User::new("neo", 6, 7).entry());
        assert_eq!(field(&found("passwd", 100_006), 0), "neo");
    });
}
