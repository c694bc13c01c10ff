//! Names and groups that find an account, and by which sssd still grants nothing.

use nsswarm_lab::ldif::{BASE, Entry};
use nsswarm_lab::sandbox::HOSTNAME;
use nsswarm_lab::*;

use crate::common::*;

#[test]
fn other_spellings_and_private_groups_grant_no_more_than_with_sssd() {
    sandbox::test(|| {
        write(
            "/etc/hosts",
            format!("127.0.0.1 localhost\n127.0.0.2 {HOSTNAME}\n"),
        );
        let site = Site {
            users: vec![User::new("ana", 5000, 6000)],
            groups: vec![
                Group::new("staff", 6000, &[]),
                Group::new("a b", 6001, &["ana"]),
            ],
        };
        let two_names = Entry::new(format!("cn=one,ou=groups,{BASE}"))
            .with("objectClass", "posixGroup")
            .with_all("cn", ["one", "two"])
            .with("gidNumber", "6002")
            .with("memberUid", "ana");
        let upper_case = HOSTNAME.to_uppercase();
        let values = [
            ("#5000", "ALL", true),
            ("#05000", "ALL", false),
            ("%a b", "ALL", true),
            ("%a_b", "ALL", false),
            ("%one", "ALL", true),
            ("%two", "ALL", false),
            ("%staff", "ALL", false),
            ("%ana", "ALL", false),
            ("ana", HOSTNAME, true),
            ("ana", &upper_case, false),
        ];
        let (mut entries, mut requests) = (vec![two_names], Vec::new());
        for (place, (user, host, _)) in values.iter().enumerate() {
            let command = format!("/srv/c{place}");
            install(&command);
            entries.push(grant(&format!("r{place}"), user, &command).replacing("sudoHost", host));
            requests.push(Request::new("ana", &command));
        }
        let decide = || Vec::from_iter(requests.iter().map(Request::is_granted));
        let expected = values.map(|(_, _, is_granted)| is_granted);

        let slapd = start_slapd(&site, &entries);
        let config = peers::sssd_config(&slapd.uri()) + "auto_private_groups = true\n";
        let config = config.replace("[sssd]\n", "[sssd]\noverride_space = _\n");
        let mut sssd = start_sssd_with(&config, &requests[0]);
        assert_eq!(decide(), expected, "sssd");
        sssd.terminate();

        let accounts = "[accounts]\nprivate_groups = true\nreplace_spaces = '_'\n";
        let _fleet = Fleet::start(&(slapd.source() + accounts));
        assert_eq!(decide(), expected, "{}", sudoers());
    });
}
