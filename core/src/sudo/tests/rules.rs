//! Commands, options, orders, times and hosts.

use super::super::syntax::Command;
use super::*;
use crate::access::LoginChanges;
use crate::change::Changes;

#[test]
fn lines_rise_by_order_and_the_stricter_wins_a_tie() {
    assert_lines(
        "role a|sudoUser=ana|sudoCommand=!/bin/sh|sudoCommand=/bin/a|sudoOrder=2
         role b|sudoUser=ana|sudoCommand=/bin/b|sudoOrder=2|sudoOption=noexec
         role c|sudoUser=ana|sudoCommand=/bin/c|sudoOrder=2|sudoOption=!authenticate
         role d|sudoUser=ana|sudoCommand=/bin/d|sudoOrder=10|sudoRunAsUser=!root|sudoRunAsUser=ALL
         role e|sudoUser=ana|sudoCommand=/bin/e|sudoOrder=1.5",
        &[
            "#5001 ALL = /bin/e",
            "#5001 ALL = NOPASSWD: /bin/c",
            "#5001 ALL = /bin/a",
            "#5001 ALL = NOEXEC: /bin/b",
            "#5001 ALL = !/bin/sh",
            "#5001 ALL = (ALL, !root) /bin/d",
        ],
    );
}

#[test]
fn a_negated_user_has_the_denials_and_not_the_grants() {
    assert_lines(
        "role a|sudoUser=!ana|sudoUser=%staff|sudoCommand=ALL|sudoCommand=!/bin/sh",
        &[
            "#5001, #5003, !#5001 ALL = ALL",
            "#5001, #5003 ALL = !/bin/sh",
        ],
    );
}

#[test]
fn a_grant_holds_only_in_its_time_and_the_file_says_when_it_changes() {
    let edition = edition(
        "role past|sudoUser=ana|sudoCommand=/bin/a|sudoCommand=!/bin/b|sudoNotAfter=2029010100Z
         role now|sudoUser=ana|sudoCommand=/bin/c|sudoNotAfter=20300101020000+0100
         role later|sudoUser=ana|sudoCommand=/bin/d|sudoNotBefore=20300102000000Z
         role odd|sudoUser=ana|sudoCommand=/bin/e|sudoNotAfter=never",
    );
    let first = render(&edition);
    assert_eq!(
        lines(&first),
        [
            "#5001 ALL = NOTAFTER=20300101010000Z /bin/c",
            "#5001 ALL = !/bin/b"
        ]
    );
    assert_eq!(first.valid_until, Some(NOW + 3601));
    let last = render_with(&edition, |node| node.now = NOW + 86_400);
    assert_eq!(lines(&last), ["#5001 ALL = /bin/d", "#5001 ALL = !/bin/b"]);
    assert_eq!(last.valid_until, None);
}

#[test]
fn a_restriction_that_cannot_be_written_is_not_escaped_through_a_lower_rule() {
    let lower = "role a|sudoUser=ana|sudoCommand=ALL|sudoOption=!authenticate\n";
    for (higher, last) in [
        (
            "sudoUser=ana|sudoCommand=/bin/vi|sudoOption=runchroot=/jail",
            "#5001 ALL = !/bin/vi",
        ),
        (
            "sudoUser=ana|sudoCommand=/bin/vi a  b",
            "#5001 ALL = !/bin/vi",
        ),
        ("sudoUser=ana|sudoCommand=!^/bin/.*sh$", "#5001 ALL = !ALL"),
        (
            "sudoUser=bob|sudoCommand=/bin/vi a  b",
            "#5001 ALL = NOPASSWD: ALL",
        ),
        (
            "sudoUser=ana|sudoCommand=/bin/vi|sudoOption=!requiretty",
            "#5001 ALL = /bin/vi",
        ),
    ] {
        let edition = edition(&format!("{lower}role b|sudoOrder=1|{higher}"));
        assert_eq!(lines(&render(&edition)).last(), Some(&last), "{higher}");
        assert_eq!(edition.skipped.len(), 1, "{higher}");
    }
}

#[test]
fn whom_a_stricter_rule_leaves_out_gains_nothing_by_a_lower_one() {
    let lower =
        "group one=two 7005 ana\nrole a|sudoUser=ana|sudoCommand=ALL|sudoOption=!authenticate";
    for (higher, last) in [
        ("sudoUser=%one", "#5001 ALL = /bin/vi"),
        ("sudoUser=%two", "#5001 ALL = !/bin/vi"),
        ("sudoUser=%two|sudoUser=ana", "#5001 ALL = /bin/vi"),
        ("sudoUser=ana|sudoHost=N1", "#5001 ALL = !/bin/vi"),
        (
            "sudoUser=ana|sudoRunAsUser=%two",
            "#5001 ALL = (%one, %two) !/bin/vi",
        ),
        (
            "sudoUser=%two|sudoOption=!authenticate",
            "#5001 ALL = NOPASSWD: ALL",
        ),
    ] {
        let higher = format!("role b|sudoOrder=1|sudoCommand=/bin/vi|{higher}");
        let file = render(&edition(&format!("{lower}\n{higher}")));
        assert_eq!(lines(&file).last(), Some(&last), "{higher}");
    }
}

#[test]
fn a_denial_that_guards_a_restriction_reaches_only_those_who_would_escape_it() {
    let wheel = [(b"wheel".to_vec(), 10)];
    let lower = "role a|sudoUser=bob|sudoCommand=/bin/ls|sudoOption=!authenticate";
    for (higher, denials) in [
        ("sudoUser=%wheel", vec![]),
        (
            "sudoUser=%wheel|sudoOrder=1",
            vec!["%wheel, !#5001, !#5003, !#0 ALL = !ALL"],
        ),
        (
            "sudoUser=#05001|sudoUser=Bob|sudoUser=Cy|sudoOrder=1",
            vec!["#5002 ALL = !ALL"],
        ),
        ("sudoUser=Cy|sudoOrder=1", vec![]),
    ] {
        let edition = edition(&format!("{lower}\nrole b|sudoCommand=ALL|{higher}"));
        let file = render_with(&edition, |node| node.local_groups = &wheel);
        let mut written = lines(&file);
        written.retain(|line| line.ends_with("!ALL"));
        assert_eq!(written, denials, "{higher}");
        let warnings = file
            .warnings
            .iter()
            .filter(|it| it.contains("a laxer rule"));
        assert_eq!(warnings.count(), denials.len(), "{higher}");
    }
}

#[test]
fn defaults_bind_only_the_sources_users_and_an_unknown_one_withholds_all_grants() {
    let rule = "role a|sudoUser=ana|sudoCommand=ALL|sudoCommand=!/bin/sh\nrole defaults";
    assert_lines(
        &format!(
            "{rule}|sudoOption=env_keep += \"A B\"|sudoOption=!env_keep|sudoOption=use_pty|sudoOption=!use_pty|sudoOption=pam_silent"
        ),
        &[
            "User_Alias NSSWARM_1 = #5001, #5002, #5003",
            "Defaults:NSSWARM_1 !env_keep",
            "Defaults:NSSWARM_1 env_keep+=\"A B\"",
            "Defaults:NSSWARM_1 use_pty",
            "#5001 ALL = ALL",
            "#5001 ALL = !/bin/sh",
        ],
    );
    for option in [
        "intercept",
        "umask=999",
        "secure_path=/a\"b",
        "logfile=x",
        "umask=022|sudoOption=umask=077",
    ] {
        let file = render(&edition(&format!("{rule}|sudoOption={option}")));
        assert_eq!(lines(&file), ["#5001 ALL = !/bin/sh"], "{option}");
        assert!(file.fault.unwrap().contains("grants anything"), "{option}");
    }
}

#[test]
fn a_command_is_written_exactly_or_not_granted() {
    let exact = |text: &str| Command::Exact(text.into());
    let wider = |text: &str| Command::Wider(text.into());
    let digest = format!("sha224:{}", "0".repeat(56));
    for (value, expected) in [
        ("/bin/a x, ALL", exact(r"/bin/a x\, ALL")),
        (r"/bin/a,b c:d=e #f \", exact(r"/bin/a\,b c\:d\=e \#f \\")),
        (r"/bin/a ^b\.c=[a-z]+$", exact(r"/bin/a ^b[.]c\=[a-z]+$")),
        (
            &format!("{digest} /bin/a"),
            exact(&format!("{digest} /bin/a")),
        ),
        ("sudoedit /etc/a", exact("sudoedit /etc/a")),
        ("/bin/a ^b$, ALL", wider("/bin/a")),
        ("/bin/a ^[,]$", wider("/bin/a")),
        ("/bin/a ^b{1,2}$", wider("/bin/a")),
        ("/bin/a b ", wider("/bin/a")),
        ("/bin/ a", wider("/bin/")),
        ("sha224:00 /bin/a", wider("/bin/a")),
        ("/usr/bin/sudoedit /etc/a", wider("sudoedit")),
        (&format!("{digest} ALL"), wider("ALL")),
        ("SHELLS", Command::Nothing),
        ("NOPASSWD: ALL", Command::Nothing),
    ] {
        assert_eq!(Command::of(value), expected, "{value}");
    }
}

#[test]
fn a_value_adds_no_line_and_reads_as_no_alias() {
    let edition = edition(
        "role a~ALL|sudoUser=ana|sudoCommand=/bin/a|sudoCommand=/bin/b~ALL ALL=ALL|sudoRunAsUser=ADMINS|sudoRunAsUser=a\") ALL #",
    );
    assert_eq!(
        render(&edition).text,
        format!("{HEADER}\n# Rule a?nALL\n#5001 ALL = (\"ADMINS\") /bin/a\n")
    );
    assert_lines("role a|sudoUser=ana|sudoCommand=ALL|sudoRunAsUser=a\"", &[]);
    assert_lines(
        "role a|sudoUser=ana|sudoCommand=ALL|sudoRunAsUser=ALL|sudoRunAsUser=!a\"",
        &[],
    );
    assert_lines(
        "role a|sudoUser=ana|sudoCommand=!ALL|sudoRunAsUser=a\"",
        &["#5001 ALL = (ALL) !ALL"],
    );
}

#[test]
fn hosts_are_decided_by_name_and_addresses_are_left_to_sudo() {
    for (hosts, grants, denials) in [
        ("n1", Some("ALL"), Some("ALL")),
        ("n1.example.org", Some("ALL"), Some("ALL")),
        ("N1", None, Some("ALL")),
        ("n1.Example.org", None, Some("ALL")),
        ("ALL !N1", None, None),
        ("n1.example.com n2", None, None),
        ("ALL !n1", None, None),
        ("+rack", Some("ALL"), Some("ALL")),
        ("ALL !+rack", None, None),
        ("+local", Some("+local"), Some("+local")),
        ("n*", None, Some("\"n*\"")),
        ("!n* ALL", Some("ALL, !\"n*\""), Some("ALL, !\"n*\"")),
        (
            "10.0.0.0/8 !fe80::1",
            Some("10.0.0.0/8, !fe80:0:0:0:0:0:0:1"),
            Some("10.0.0.0/8, !fe80:0:0:0:0:0:0:1"),
        ),
    ] {
        let grants = grants.map(|hosts| format!("#5001 {hosts} = /bin/a"));
        let denials = denials.map(|hosts| format!("#5001 {hosts} = !/bin/b"));
        let hosts = hosts.replace(' ', "|sudoHost=");
        assert_lines(
            &format!(
                "netgroup rack (n2,-,) shelf\nnetgroup shelf rack (n1,-,)
                 role a|sudoUser=ana|sudoCommand=/bin/a|sudoCommand=!/bin/b|sudoHost={hosts}"
            ),
            &Vec::from_iter(grants.iter().chain(&denials).map(String::as_str)),
        );
    }
}

#[test]
fn freeipas_groups_of_commands_and_hosts_are_expanded() {
    let objects = format!(
        "host n1.example.org\nhostgroup rack|member=n1.example.org\nhostgroup hall|member=rack
         hostgroup empty\ncommand a|sudoCmd=/bin/a\ncommand b|sudoCmd=/bin/b\ncommands both|member=a|member=b
         rule r|memberUser={}",
        dn("inner", false)
    );
    let run_as = format!("ipaSudoRunAs={}|ipaSudoRunAsExtGroup=adm", dn("ana", true));
    for (rule, expected) in [
        (
            &*format!("memberHost=hall|memberAllowCmd=both|{run_as}"),
            &["#5002 ALL = (#5001 : adm) /bin/a, /bin/b"][..],
        ),
        (
            "memberHost=n1.example.org|cmdCategory=all|memberDenyCmd=a",
            &["#5002 ALL = ALL", "#5002 ALL = !/bin/a"],
        ),
        (
            "hostCategory=all|cmdCategory=all|memberDenyCmd=unseen",
            &["#5002 ALL = ALL", "#5002 ALL = !ALL"],
        ),
        (
            "hostCategory=all|cmdCategory=all|externalUser=ALL",
            &["#5002 ALL = ALL"],
        ),
        ("hostCategory=all|cmdCategory=all|ipaSudoRunAs=cn=odd", &[]),
        ("hostCategory=all|cmdCategory=all|ipaEnabledFlag=FALSE", &[]),
        ("memberHost=empty|cmdCategory=all", &[]),
        ("memberHost=empty\nrole a|sudoUser=ana|sudoCommand=ALL", &[]),
    ] {
        assert_lines(&format!("{objects}|{rule}"), expected);
    }
}

#[test]
fn changes_show_what_happened_to_a_rule() {
    let old = edition("role ops|sudoUser=ana|sudoCommand=/bin/a\nrole defaults|sudoOption=noexec");
    let new = edition("role ops|sudoUser=ana|sudoCommand=ALL\nrole defaults|sudoOption=noexec");
    let changes = Changes::of(
        &Delta::between(&old, &new),
        &old,
        &new,
        &LoginChanges::default(),
        9,
    );
    let listed = Vec::from_iter(changes.listed.iter().map(ToString::to_string));
    assert_eq!(listed, ["changed sudo_rule ops: commands +ALL -/bin/a"]);
    assert_eq!(new.counts.get("sudo_rules"), 1);
}
