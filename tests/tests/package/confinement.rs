//! What `enable` and `doctor` say of programs that cannot reach nsswarm. Files stand in for the
//! kernel's state here; the suite `kernel` has the real thing.

use std::fs;

use nsswarm_lab::{Daemon, Site, nsswitch, sandbox, sh, write};
use serde_json::Value;

use crate::artefacts::source;

fn serve() -> Daemon {
    nsswitch("files sss");
    Daemon::start(&Site::generate(5).write_files("/srv/accounts"))
}

/// Demands that one check of `nsswarm doctor` has this level, and this text in its message or its
/// cure.
#[track_caller]
fn assert_finding(daemon: &Daemon, check: &str, level: &str, text: &str) {
    let report: Value =
        serde_json::from_str(&daemon.nsswarm(&["doctor", "--json"]).stdout).unwrap();
    let findings = report["findings"].as_array().unwrap();
    let finding = findings
        .iter()
        .find(|finding| finding["check"] == check)
        .unwrap();
    assert_eq!(finding["level"], level, "{finding}");
    assert!(finding.to_string().contains(text), "{finding}");
}

#[test]
fn a_host_with_32_bit_programs_is_warned_until_they_have_a_fallback() {
    sandbox::test(|| {
        let daemon = serve();
        write("/usr/lib/ld-linux.so.2", "");
        write("/usr/lib/libnss_sss.so.2", b"\x7fELF\x02");
        assert!(sh("nsswarm enable 2>&1").contains("32-bit"));
        assert_finding(&daemon, "32-bit", "warning", "install the 32-bit module");

        write("/usr/lib/libnss_sss.so.2", b"\x7fELF\x01");
        assert_finding(&daemon, "32-bit", "warning", "goes on asking sss");
        assert!(!sh("nsswarm enable --keep-fallback 2>&1").contains("32-bit"));
        assert_finding(&daemon, "32-bit", "ok", "from sss");
    });
}

#[test]
fn an_apparmor_that_does_not_read_our_rules_is_warned_of() {
    sandbox::test(|| {
        const NAMESERVICE: &str = "/etc/apparmor.d/abstractions/nameservice";
        let daemon = serve();
        sh("mount -t tmpfs -o size=1m tmpfs /sys/module; rm -rf /etc/apparmor.d");
        write("/sys/module/apparmor/parameters/enabled", "Y\n");
        write(NAMESERVICE, "  #include <abstractions/nis>\n");
        assert!(sh("nsswarm enable 2>&1").contains("AppArmor"));
        assert_finding(&daemon, "apparmor", "warning", "is missing");

        let rules = fs::read(source("packaging/apparmor/nameservice")).unwrap();
        write(format!("{NAMESERVICE}.d/nsswarm"), rules);
        assert_finding(&daemon, "apparmor", "warning", "too old");
        write(
            NAMESERVICE,
            "  include if exists <abstractions/nameservice.d>\n",
        );
        assert_finding(&daemon, "apparmor", "ok", "with nsswarm's rules");
    });
}
