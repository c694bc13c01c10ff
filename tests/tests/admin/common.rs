pub use nsswarm_lab::shorthand::{assert_has, read};
use nsswarm_lab::*;
use serde_json::Value;

pub const NSSWITCH: &str = "/etc/nsswitch.conf";
pub const ACCOUNTS: &str = "/srv/accounts";

/// Runs `nsswarm`, which must exit with `code`, and returns all that it printed.
#[track_caller]
pub fn nsswarm(arguments: &str, code: i32) -> String {
    Host::local()
        .nsswarm_exits(arguments, code)
        .trim()
        .to_owned()
}

#[track_caller]
pub fn json(arguments: &str, code: i32) -> Value {
    serde_json::from_str(&nsswarm(&format!("{arguments} --json"), code)).expect("JSON")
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

/// A daemon that serves `site` from files, with a shadow record for each user and the netgroup
/// `admins`.
pub fn serve_everything(site: &Site) -> Daemon {
    let source = site.write_files(ACCOUNTS);
    let shadow: String = site
        .users
        .iter()
        .map(|user| format!("{}:*:19000:0:99999:7:::\n", user.name))
        .collect();
    command::write_private(format!("{ACCOUNTS}/shadow"), shadow);
    write(format!("{ACCOUNTS}/netgroup"), "admins (,ana,)\n");
    Daemon::start(&format!("{source}[accounts]\nshadow = true\n"))
}
