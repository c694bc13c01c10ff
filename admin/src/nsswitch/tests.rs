use nsswarm_host::nsswitch::edit::EditOptions;
use nsswarm_host::nsswitch::*;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

fn options(keep_fallback: bool) -> EditOptions {
    EditOptions {
        serves_shadow: true,
        has_netgroups: true,
        with_compat_lines: Vec::new(),
        keep_fallback,
    }
}

fn enable(text: &str, options: &EditOptions) -> LastEdit {
    let before = Nsswitch::parse(text.as_bytes());
    let after = before.enabled(options).unwrap();
    LastEdit { before, after }
}

fn text(nsswitch: &Nsswitch) -> String {
    String::from_utf8(nsswitch.to_bytes()).unwrap()
}

/// The enabled file without the shadow and netgroup lines, which have tests of their own.
fn account_lines(old: &str, options: &EditOptions) -> String {
    let text = text(&enable(old, options).after);
    let is_wanted = |line: &&str| !line.starts_with("shadow") && !line.starts_with("netgroup");
    text.split_inclusive('\n').filter(is_wanted).collect()
}

#[test]
fn shadow_and_netgroup_get_warm_before_there_is_data_and_keep_what_only_another_service_has() {
    let (unserved, served) = (EditOptions::default(), options(false));
    let bare = "passwd: files sss\n";
    let mixed = "passwd: files sss\nshadow: files\nnetgroup: nis sss\n";
    let nis = "passwd: files nis\nshadow: files nis\nnetgroup: nis\n";
    let ldap = "passwd: files ldap\nshadow: files ldap\nnetgroup: nis\n";
    for (old, options, shadow, netgroup) in [
        (bare, &unserved, "files warm", "files warm"),
        (mixed, &unserved, "files warm", "warm nis"),
        (nis, &unserved, "files warm nis", "warm"),
        (ldap, &served, "files warm", "warm"),
    ] {
        let after = enable(old, options).after;
        let line = |database| services::join(&after.services(database));
        assert_eq!(line("shadow"), shadow, "{old}");
        assert_eq!(line("netgroup"), netgroup, "{old}");
    }
}

#[test]
fn warm_goes_straight_after_files_in_the_old_services_place() {
    for (old, new) in [
        (
            "passwd:  files nis\ngroup:\tfiles ldap\r\n",
            "passwd:  files warm\ngroup:\tfiles warm\r\n",
        ),
        (
            "passwd: sss files\ngroup: sss",
            "passwd: files warm\ngroup: warm\n",
        ),
        (
            "passwd: compat\ngroup: files [NOTFOUND=return] nis\n",
            "passwd: compat warm\ngroup: files warm\n",
        ),
        (
            "hosts: files nis\n",
            "hosts: files nis\npasswd: files warm\ngroup:  files warm\n",
        ),
        (
            "passwd: files # nis\ngroup: files#x\n",
            "# nis\npasswd: files warm\n#x\ngroup: files warm\n",
        ),
        (
            "passwd: files systemd sss\ngroup:  files [SUCCESS=merge] sss [SUCCESS=merge] systemd\n",
            "passwd: files warm systemd\ngroup:  files [SUCCESS=merge] warm [SUCCESS=merge] systemd\n\
             initgroups: files [SUCCESS=continue] warm systemd\n",
        ),
        (
            "passwd: files\ngroup: files\ninitgroups: files sss\n",
            "passwd: files warm\ngroup: files warm\ninitgroups: files [SUCCESS=continue] warm\n",
        ),
    ] {
        assert_eq!(account_lines(old, &options(false)), new);
    }
}

#[test]
fn a_fallback_follows_warm_and_stays_out_of_a_known_users_initgroups() {
    let old = "passwd: sss files\ngroup: files nis systemd\n";
    assert_eq!(
        account_lines(old, &options(true)),
        "passwd: files warm sss\ngroup: files warm nis systemd\n\
         initgroups: files [SUCCESS=continue] warm nis [SUCCESS=continue] systemd\n"
    );
}

#[test]
fn compat_with_restrictions_gets_warm_behind_it() {
    let options = EditOptions {
        with_compat_lines: vec!["passwd"],
        ..options(false)
    };
    let old = "passwd: files compat\ngroup: compat\ngroup_compat: ldap\n";
    assert_eq!(
        account_lines(old, &options),
        "passwd: files compat\ngroup: compat\npasswd_compat: warm\ngroup_compat: warm\n"
    );
}

#[test]
fn disabling_keeps_later_edits_and_puts_the_old_services_back() {
    let old = "passwd:\tfiles  nis # site\ngroup: files nis systemd\nhosts: files\n";
    let edit = enable(old, &options(false));
    let edited = text(&edit.after)
        .replace("hosts: files", "hosts: dns")
        .replace("group: files warm systemd", "group: files warm db");
    assert_eq!(
        text(&Nsswitch::parse(edited.as_bytes()).without_warm(Some(&edit))),
        "passwd:\tfiles  nis # site\ngroup: files nis db\nhosts: dns\n"
    );
}

#[test]
fn disabling_needs_no_backup() {
    let by_hand = "passwd: files warm [NOTFOUND=return] nis\ngroup: files warm [oops]\npasswd_compat: warm\n# warm\n";
    let restored = Nsswitch::parse(by_hand.as_bytes()).without_warm(None);
    assert_eq!(
        text(&restored),
        "passwd: files nis\ngroup: files [oops]\n# warm\n"
    );
    let latin1 = Nsswitch::parse(b"group: files warm [oops] # Andr\xe9\n").without_warm(None);
    assert_eq!(latin1.to_bytes(), b"group: files [oops] # Andr\xe9\n");
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::with_cases(500)
    })]

    #[test]
    fn any_well_formed_file_is_enabled_and_restored(
        old in "((passwd|group|shadow|initgroups|passwd_compat|hosts|#)[: \t]{1,2}\
            ((files|nis|sss|compat|db|#|\\[NOTFOUND=return\\]|\\[!UNAVAIL=return\\]|\\[SUCCESS=merge\\]) ){0,4}\r?\n){0,6}",
        keep_fallback: bool,
    ) {
        let edit = enable(&old, &options(keep_fallback));
        prop_assert_eq!(edit.after.malformed_line(), None);
        for database in ["passwd", "group", "netgroup"] {
            prop_assert!(edit.after.reaches(database, WARM));
        }
        prop_assert_eq!(text(&edit.after.without_warm(Some(&edit))), old);
        let edited = Nsswitch::parse(format!("rpc: db\n{}", text(&edit.after)).as_bytes()).without_warm(Some(&edit));
        prop_assert!(!edited.names_warm());
        for database in ["passwd", "group", "initgroups", "passwd_compat"] {
            prop_assert_eq!(edited.services(database), edit.before.services(database));
        }
    }
}
