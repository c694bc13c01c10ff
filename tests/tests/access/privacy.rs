//! An ordinary user may learn that a login is refused, and never the cause, a block or a date.

use std::path::Path;

use nsswarm_lab::daemon::{DURABLE, LIVE};
use nsswarm_lab::*;

use crate::common::*;

const ADMITTED: &str = "u000000";
const BLOCKED: &str = "u000001";
const EXPIRED: &str = "u000002";
/// Is admitted until [`LAST_DAY`].
const EXPIRING: &str = "u000003";
const REASON: &str = "under-investigation";
/// In days since 1970. They are 19 February 2052 and 20 October 2003.
const LAST_DAY: u64 = 29_999;
const PAST_DAY: u64 = 12_345;

/// Serves those four users, who all have the key that is returned. `accounts` are keys of that
/// table.
fn start(accounts: &str) -> (Daemon, String) {
    let slapd = start_slapd(20);
    let key = new_key("shared");
    set(&slapd, 0..4, "description", &[&key]);
    set(&slapd, 2..3, "shadowExpire", &[&PAST_DAY.to_string()]);
    set(&slapd, 3..4, "shadowExpire", &[&LAST_DAY.to_string()]);
    let daemon = serve(&slapd.source(), &format!("{SSH_KEYS}{accounts}"));
    let databases = ["passwd", "group", "shadow"];
    Host::local().nsswitch_lines(&databases.map(|database| (database, "files warm")));
    nsswarm(&format!("block {BLOCKED} --reason {REASON}"), 0);
    (daemon, key)
}

/// What the account phase does in a program that an ordinary user runs. It prints PAM's result.
#[track_caller]
fn account_as_nobody(user: &str) -> Finished {
    let client = account_client(&Host::local(), "locker");
    let done = command_as(NOBODY, client).args([user, "locker"]).finish();
    assert!(done.succeeded(), "{done:?}");
    done
}

/// Whether an ordinary user's PAM and `ssh-keys` let the user in.
#[track_caller]
fn verdicts_as_nobody(user: &str, key: &str) -> [bool; 2] {
    let keys = nsswarm_as_nobody(&format!("ssh-keys {user}"));
    assert!(keys.succeeded(), "{keys:?}");
    [account_as_nobody(user).stdout == "0", keys.stdout == key]
}

#[track_caller]
fn assert_tells_nothing(text: &str) {
    for secret in [REASON, "is blocked", "expired", "2052-", "2003-"] {
        assert_lacks(text, secret);
    }
    let words = Vec::from_iter(text.split(|it: char| !it.is_ascii_alphanumeric() && it != '.'));
    for number in [LAST_DAY, PAST_DAY, LAST_DAY * 86_400, PAST_DAY * 86_400] {
        assert!(!words.contains(&number.to_string().as_str()), "{text}");
    }
}

#[test]
fn no_command_shows_an_ordinary_user_a_cause_a_block_or_a_date() {
    sandbox::test(|| {
        let (mut daemon, _) = start("");
        assert_has(nsswarm("status --json", 0), REASON);
        assert_has(nsswarm(&format!("explain {EXPIRED}"), 0), "2003-");
        let assert_discreet = || {
            for command in ["status", "status --json", "doctor", "changes", "history"] {
                let text = nsswarm_as_nobody(command).text();
                assert_tells_nothing(&text);
                assert_lacks(&text, BLOCKED);
            }
            for user in [BLOCKED, EXPIRED, EXPIRING] {
                for command in [
                    "explain",
                    "explain --json",
                    "explain --host gpu03",
                    "ssh-keys",
                ] {
                    assert_tells_nothing(&nsswarm_as_nobody(&format!("{command} {user}")).text());
                }
            }
            let [blocked, expired] = [BLOCKED, EXPIRED].map(|user| {
                let text = nsswarm_as_nobody(&format!("explain --json {user}")).stdout;
                let json: serde_json::Value = serde_json::from_str(&text).unwrap();
                let pam = account_as_nobody(user);
                assert_tells_nothing(&pam.stderr);
                (json["login"].clone(), pam.stdout)
            });
            assert_eq!(blocked.0["admitted"], false);
            assert_eq!(blocked, expired);
        };
        assert_discreet();
        daemon.kill();
        assert_discreet();
    });
}

#[test]
fn only_root_reads_expiry_dates_in_shadow_entries() {
    sandbox::test(|| {
        let _node = start("shadow = true");
        assert_has(getent("shadow", EXPIRING).unwrap(), &LAST_DAY.to_string());
        for keys in [&[EXPIRING, EXPIRED][..], &[]] {
            let mut getent = command_as(NOBODY, "getent");
            assert_tells_nothing(&getent.arg("shadow").args(keys).finish().text());
        }
    });
}

/// The files of the daemon in which this uid can read the reason or a date, in any likely form.
fn telling_files(uid: u32) -> Vec<String> {
    let mut secrets = vec![REASON.as_bytes().to_vec()];
    for day in [LAST_DAY, PAST_DAY] {
        let second = u32::try_from(day * 86_400).unwrap();
        secrets.push(second.to_le_bytes().into());
        secrets.push(second.to_string().into());
        secrets.push(day.to_le_bytes()[..4].into());
        secrets.push(format!(":{day}:").into());
    }
    let mut files = Vec::new();
    for folder in [LIVE, DURABLE].map(Path::new) {
        for path in files_under(folder).iter().map(|file| folder.join(file)) {
            let bytes = command_as(uid, "cat").arg(&path).output().unwrap().stdout;
            let has = |secret: &Vec<u8>| bytes.windows(secret.len()).any(|it| it == secret);
            if secrets.iter().any(has) {
                files.push(path.display().to_string());
            }
        }
    }
    files
}

#[test]
fn no_file_that_an_ordinary_user_can_read_holds_a_reason_or_a_date() {
    sandbox::test(|| {
        let (mut daemon, _) = start("shadow = true");
        assert!(telling_files(0).iter().any(|file| file.starts_with(LIVE)));
        assert_eq!(telling_files(NOBODY), [""; 0]);
        daemon.kill();
        nsswarm(&format!("block {ADMITTED} --reason {REASON}"), 0);
        assert_eq!(telling_files(NOBODY), [""; 0]);
    });
}

#[test]
fn unprivileged_callers_admit_and_refuse_rightly_with_the_daemon_dead() {
    sandbox::test(|| {
        let (mut daemon, key) = start("");
        daemon.kill();
        assert_eq!(verdicts_as_nobody(ADMITTED, &key), [true; 2]);
        assert_eq!(verdicts_as_nobody(EXPIRING, &key), [true; 2]);
        assert_eq!(verdicts_as_nobody(BLOCKED, &key), [false; 2]);
        assert_eq!(verdicts_as_nobody(EXPIRED, &key), [false; 2]);
        nsswarm(&format!("block {ADMITTED}"), 0);
        assert_eq!(verdicts_as_nobody(ADMITTED, &key), [false; 2]);
    });
}

#[test]
fn a_date_that_passes_reaches_unprivileged_callers_with_no_sync() {
    sandbox::test(|| {
        let options = SlapdOptions {
            global: "attributetype ( 2.16.840.1.113719.1.301.4.6.1 NAME 'krbPrincipalExpiration' \
                     EQUALITY generalizedTimeMatch SYNTAX 1.3.6.1.4.1.1466.115.121.1.24 )"
                .into(),
            ..SlapdOptions::default()
        };
        let mut slapd = Slapd::start_with(&site_ldif(20), options);
        let key = new_key("own");
        set(&slapd, 0..4, "description", &[&key]);
        slapd.modify(&dn(EXPIRING), "add", "objectClass", &["extensibleObject"]);
        let daemon = serve(&slapd.source(), SSH_KEYS);
        assert_eq!(verdicts_as_nobody(EXPIRING, &key), [true; 2]);

        // On a busy machine a near date may pass before the user is seen to be admitted.
        let (mut margin, mut end) = (1, 0);
        until("the user is admitted before the date", || {
            margin *= 2;
            end = now() + margin;
            let date = sh(&format!("date -ud @{end} +%Y%m%d%H%M%SZ"));
            set(&slapd, 3..4, "krbPrincipalExpiration", &[&date]);
            daemon.refresh();
            verdicts_as_nobody(EXPIRING, &key) == [true; 2]
        });
        slapd.kill();
        until("the user is refused", || {
            verdicts_as_nobody(EXPIRING, &key) == [false; 2]
        });
        assert!(now() >= end, "the user is refused before the date");
        assert_eq!(verdicts_as_nobody(ADMITTED, &key), [true; 2]);
    });
}

#[test]
fn the_daemon_logs_the_cause_for_a_caller_that_may_not_see_it() {
    sandbox::test(|| {
        let syslog = Syslog::start();
        let _node = start("");
        assert_eq!(nsswarm_as_nobody(&format!("ssh-keys {BLOCKED}")).stdout, "");
        syslog.expect(&[BLOCKED, "sshd", "is blocked"]);
        assert_ne!(account_as_nobody(EXPIRED).stdout, "0");
        syslog.expect(&[EXPIRED, "locker", "expired"]);
    });
}
