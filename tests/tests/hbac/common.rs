//! Verdicts through PAM, and a head with its nodes.

use nsswarm_lab::*;

pub const HBAC: &str = "[access]\nhbac = true\n[refresh]\ninterval = \"1s\"\n";
/// The directory never has the last.
pub const SERVICES: [&str; 4] = ["sshd", "cron", "su-l", "unlisted"];
const KEY: &str = "/srv/fleet.key";

/// The logins that get in, as `user/service`, with `pam_sss` or `pam_warm` alone in each stack.
#[track_caller]
pub fn admitted(host: &Host, module: &str, users: &[impl AsRef<str>]) -> Vec<String> {
    product::require_pam_module();
    let client = compile_c(
        "verdicts",
        include_str!("../../clients/timed_verdicts.c"),
        &["-ldl"],
    );
    host.write("/etc/pam.d/other", "");
    for service in SERVICES {
        let stack = format!("account required {module}.so\n");
        host.write(&format!("/etc/pam.d/{service}"), stack);
    }
    let mut client = Client::spawn(&mut host.command(client));
    let mut logins = Vec::new();
    for user in users.iter().map(AsRef::as_ref) {
        assert!(host.getent("passwd", user).is_some(), "{user} is unknown");
        for service in SERVICES {
            let answer = client.ask(&format!("{service} {user}"));
            match answer.split(' ').next() {
                Some("0") => logins.push(format!("{user}/{service}")),
                Some("6") => {}
                _ => panic!("{module} gives {answer} for {user}/{service}"),
            }
        }
    }
    logins
}

/// A head on the sandbox's own host, whose HBAC binds its nodes though its `scope` is the host.
#[track_caller]
pub fn head(source: &str) -> Daemon {
    sh(&format!("nsswarm keygen --out {KEY}"));
    let access = HBAC.replace("hbac", "scope = \"host\"\nhbac");
    let publish = format!("[publish]\ndirectory = \"/srv/bundle\"\nsigning_key_file = {KEY:?}\n");
    Daemon::start(&format!("{source}{access}{publish}"))
}

/// A node of that head with this host name, no keytab, no sssd and no rules of its own.
#[track_caller]
pub fn node(name: &str) -> Daemon {
    let host = Host::node(name);
    host.nsswitch("files warm");
    host.sh("rm -rf /etc/krb5.keytab /etc/sssd/*; : >/etc/resolv.conf");
    let config = format!(
        "[source]\nkind = \"bundle\"\nurls = [\"file:///srv/bundle\"]\n\
         public_key_files = [\"{KEY}.pub\"]\n[refresh]\ninterval = \"1s\"\n"
    );
    host.write(daemon::CONFIG, config);
    let script = format!("hostname {name}; exec nsswarm run");
    let mut run = host.command("unshare");
    let mut node = Daemon::spawn_command(&host, run.args(["--uts", "sh", "-ec", &script]));
    node.until_serving();
    node
}
