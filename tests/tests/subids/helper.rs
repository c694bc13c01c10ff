//! What the root helper makes of a daemon's requests.

use nsswarm_lab::daemon::CONFIG;
use nsswarm_lab::{CommandExt, command, nsswitch, sandbox, sh, write};

use crate::common::*;

const RULE: &str = "ana ALL = /usr/bin/id\n";
const RANGE: &str = "ana:5000:200000:10:300000:10\n";

fn send(request: &str) -> String {
    command("nsswarm").arg("install-files").run_with(request)
}

fn install(table: &str, content: &str) -> String {
    send(&format!("{table} {}\n{content}", content.len()))
}

fn configure(tables: &str) {
    write(CONFIG, config_of(&site()) + tables);
}

#[test]
fn only_a_node_that_is_enabled_and_has_opted_in_gets_a_file() {
    sandbox::test(|| {
        write(SUBUID, "");
        let is_installed = || {
            install("sudo", RULE);
            install("subids", RANGE);
            [read(SUDOERS).is_some(), read(SUBUID).unwrap() != ""]
        };
        configure("[sudo]\n[subids]\n");
        assert_eq!(is_installed(), [false, false]);
        nsswitch("files warm");
        assert_eq!(is_installed(), [true, true]);

        write(CONFIG, "nonsense");
        assert_eq!(is_installed(), [true, true]);
        assert!(install("sudo", "bob ALL = ALL\n").starts_with("error"));
        assert_eq!(read(SUDOERS), None);

        configure("[sudo]\n");
        assert_eq!(is_installed(), [true, false]);
        configure("[subids]\n");
        assert_eq!(is_installed(), [false, true]);

        write(SUDOERS, "# The admin's own.\n");
        assert_eq!(install("sudo", ""), "ok");
        assert_eq!(read(SUDOERS).as_deref(), Some("# The admin's own.\n"));
    });
}

#[test]
fn an_admins_own_sudoers_file_is_never_replaced() {
    sandbox::test(|| {
        nsswitch("files warm");
        configure("[sudo]\n");
        // One is shorter than the heading that marks nsswarm's file, and one is longer.
        for own in [
            "# Mine.\n".to_owned(),
            "daemon ALL = /usr/bin/id\n".repeat(9),
        ] {
            write(SUDOERS, &own);
            let answer = install("sudo", RULE);
            assert!(answer.starts_with("error"), "{answer}");
            assert!(
                answer.contains("did not write; give it another name"),
                "{answer}"
            );
            assert_eq!(read(SUDOERS), Some(own));
        }

        write(SUDOERS, "");
        assert_eq!(install("sudo", RULE), "ok");
        assert!(read(SUDOERS).unwrap().ends_with(RULE));
    });
}

#[test]
fn a_bad_sudoers_text_takes_the_old_grants_away() {
    sandbox::test(|| {
        nsswitch("files warm");
        configure("[sudo]\n");
        for (request, cause) in [
            ("sudo 10\nana ALL =\n", "syntax error"),
            ("sudo 20\n@include /etc/group\n", "include another file"),
            ("sudo 99\nana ALL = ALL\n", "cut short"),
            ("sudo 99999999999\n", "over the limit"),
        ] {
            assert_eq!(install("sudo", RULE), "ok");
            assert!(read(SUDOERS).unwrap().ends_with(RULE));
            let answer = send(request);
            assert!(answer.starts_with("error\nnone of"), "{answer}");
            assert!(answer.contains(cause), "{answer}");
            assert_eq!(sh("find /etc/sudoers.d -name '*nsswarm*'"), "");
        }
        assert!(send("../passwd 1\nx").contains("malformed"));
    });
}

#[test]
fn only_safe_ranges_reach_the_files() {
    sandbox::test(|| {
        nsswitch("files warm");
        configure("[subids]\n");
        let local = "daemon:0x186a0:65536\n";
        write(SUBUID, local);
        for malformed in ["ana:200000:10:200000:10", "toor:0:200000:1:200000:1"] {
            assert!(install("subids", malformed).contains("malformed"));
        }
        let unsafe_ranges = "low:5001:0:10:400000:10\nhigh:5002:4294967290:10:400000:10\n\
                             on-local:5003:165535:1:400000:1\non-anas:5004:400000:1:300009:1\n\
                             empty:5005:400000:0:400000:0\nnobody:5006:400000:1:400000:1\n\
                             990:5007:400000:1:400000:1\n#note:5008:400000:1:400000:1\n";
        let answer = install("subids", &format!("{RANGE}{unsafe_ranges}"));
        assert!(answer.ends_with("3 more ranges of subordinate ids are left out"));
        assert_eq!(read(SUBUID), Some(format!("{local}ana:200000:10\n")));

        sh("mv /etc/subuid /srv/other; ln -s /srv/other /etc/subuid");
        assert!(install("subids", "").contains("no link"));
        assert_eq!(read("/srv/other"), Some(format!("{local}ana:200000:10\n")));
    });
}
