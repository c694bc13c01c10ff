use std::os::unix::net::UnixStream;

pub use nsswarm_lab::shorthand::{assert_has, nsswarm, read};
use nsswarm_lab::*;

pub const OVERRIDES: &str = "/etc/nsswarm/site.d/sss-overrides.toml";
const KEY: &str = "/srv/keys/fleet.key";
const FOLDER: &str = "/srv/bundle";

/// Debian's PAM stacks with pam_sss, for few services: each costs the trial some logins.
pub fn install_pam_sss() {
    pam::stock_stacks(&["sss"]);
    sh("cd /etc/pam.d; ls | grep -vxE 'common-.*|other|sshd|cron|su|su-l|sudo' | xargs rm");
}

/// Starts sssd with what /etc/sssd holds, and waits until it takes logins.
pub fn start_sssd() -> Process {
    let mut sssd = peers::sssd_as_configured();
    sssd.until_ready(|| UnixStream::connect("/var/lib/sss/pipes/private/pam").is_ok());
    sssd
}

/// Whether a login that needs no password gets in, for each PAM service and name.
pub fn verdicts(host: &Host, logins: &[(&str, &str)]) -> Vec<bool> {
    let source = include_str!("../../clients/verdicts.c");
    let line = |(service, name): &(&str, &str)| format!("{service} {name}\n");
    let lines: String = logins.iter().map(line).collect();
    let program = compile_c("verdicts", source, &["-ldl"]);
    let answers = host.command(program).run_with(lines);
    answers.lines().map(|answer| answer == "1").collect()
}

/// Runs `enable` on `host`, after which no login may wait for sssd. Returns what it printed.
#[track_caller]
pub fn enable(host: &Host, flags: &str) -> String {
    let said = host.nsswarm_exits(format!("enable {flags}").trim(), 0);
    assert!(!said.contains("keeps deciding"), "{said}");
    said
}

/// Starts a head with what `init` wrote, whose rules bind its nodes too.
pub fn start_head() -> Daemon {
    nsswarm(&format!("keygen --out {KEY}"), 0);
    let imported = read(daemon::CONFIG).replace("scope = \"host\"", "scope = \"fleet\"");
    let publish = format!("[publish]\ndirectory = {FOLDER:?}\nsigning_key_file = {KEY:?}\n");
    let head = Daemon::start(&format!("{imported}\n{publish}"));
    head.refresh();
    head
}

/// Starts a node of that head, with a copy of this host's /etc and no keytab, and switches it over.
pub fn start_node(name: &str, head: &Daemon) -> Daemon {
    let host = Host::node(name);
    host.sh("rm -f /etc/krb5.keytab");
    let config = format!(
        "[source]\nkind = 'bundle'\nurls = ['file://{FOLDER}/']\npublic_key_files = ['{KEY}.pub']\n\
         [refresh]\ninterval = '200ms'\n[metrics]\nlisten = 'off'\n"
    );
    let node = Daemon::start_on(&host, &config);
    until("the node has the head's edition", || {
        node.status()["edition"] == head.status()["edition"]
    });
    enable(&host, "");
    node
}

/// Leaves the host as it was before `init`.
pub fn undo(mut head: Daemon) {
    nsswarm("disable", 0);
    head.power_off();
    sh(&format!("rm -r /etc/nsswarm /var/lib/nsswarm {FOLDER}"));
}
