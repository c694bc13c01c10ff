pub use nsswarm_lab::shorthand::{assert_has, nsswarm, read};
use nsswarm_lab::*;

pub const ACCOUNTS: &str = "/srv/accounts";
/// An account of /etc/passwd. Its uid is below pam_ldap's minimum_uid.
pub const LOCAL: &str = "operator";

pub fn add_local_account() {
    sh(&format!("echo {LOCAL}:*:900:1::/:/bin/sh >>/etc/passwd"));
}

/// ana and bob, whose primary group is staff. ana is also in hpc.
pub fn small_site() -> Site {
    Site {
        users: vec![User::new("ana", 5001, 5000), User::new("bob", 5002, 5000)],
        groups: vec![
            Group::new("staff", 5000, &[]),
            Group::new("hpc", 6000, &["ana"]),
        ],
    }
}

/// Every file that the PAM step of `enable` may touch, each with its checksum.
pub fn pam_files() -> String {
    sh("cksum /etc/pam.d/* /usr/share/pam-configs/* /var/lib/pam/*")
}

/// What `doctor` finds wrong in one check, each as `level: message; cure` on a line of its own.
#[track_caller]
pub fn faults(check: &str) -> String {
    let done = Host::local().nsswarm(&["doctor", "--json"]);
    let report: serde_json::Value =
        serde_json::from_str(&done.stdout).unwrap_or_else(|_| panic!("{done:?}"));
    let mut text = String::new();
    for finding in report["findings"].as_array().unwrap() {
        if finding["check"] == check && finding["level"] != "ok" {
            let [level, message, cure] =
                ["level", "message", "cure"].map(|key| finding[key].as_str().unwrap());
            text += &format!("{level}: {message}; {cure}\n");
        }
    }
    text
}
