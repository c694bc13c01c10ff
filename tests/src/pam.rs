//! Logins: the PAM module's verdict on any host, and Debian's stock PAM stacks, `su` and a real
//! sshd on the sandbox's own.

use std::fs;
use std::net::TcpStream;
use std::process::Command;

use crate::command::{CommandExt, Finished, command, compile_c, sh, write, write_with_mode};
use crate::{Host, Process, product};

/// The source of a program that prints the result of the account phase of the service `lab`.
pub const ACCOUNT_CLIENT: &str = include_str!("../clients/account.c");

const PROFILES: &str = "/usr/share/pam-configs";
const CLIENT_KEY: &str = "/etc/ssh/lab_client_key";
const ASKPASS: &str = "/etc/ssh/lab_askpass";

/// The result of the account phase, for a user who resolves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Admitted,
    Denied,
    Expired,
}

/// What a stack of `pam_warm.so` alone says of a user who resolves.
#[track_caller]
pub fn verdict(host: &Host, user: &str) -> Verdict {
    let client = match host.as_rootless() {
        Some(host) => host.program("account"),
        None => {
            product::require_pam_module();
            host.write("/etc/pam.d/lab", "account required pam_warm.so\n");
            compile_c("account", ACCOUNT_CLIENT, &["-ldl"])
        }
    };
    match host.command(client).arg(user).run().as_str() {
        "0" => Verdict::Admitted,
        "6" => Verdict::Denied,
        "13" => Verdict::Expired,
        other => panic!("PAM gives {other} for {user}"),
    }
}

/// Whether the user resolves, and `pam_warm.so` lets them in.
#[track_caller]
pub fn admits(host: &Host, user: &str) -> bool {
    host.getent("passwd", user).is_some() && verdict(host, user) == Verdict::Admitted
}

/// Has the real pam-auth-update write /etc/pam.d/common-*, as on a host that has the packages of
/// `unix` and of these profiles, such as `sss` or `ldap`.
#[track_caller]
pub fn stock_stacks(profiles: &[&str]) {
    product::require_pam_module();
    for entry in fs::read_dir(PROFILES).expect("the profiles").flatten() {
        let name = entry.file_name();
        if name != "unix" && profiles.iter().all(|profile| name != *profile) {
            fs::remove_file(entry.path()).expect("removing a profile");
        }
    }
    // The sandbox's /var starts empty, so debconf must be told the program's questions again.
    let questions = [
        "title\nType: title",
        "profiles\nType: multiselect\nChoices: ${profiles}\nChoices-C: ${profile_names}",
        "conflicts\nType: error",
        "override\nType: boolean\nDefault: false",
        "no_profiles_chosen\nType: error",
    ];
    let templates = questions
        .map(|question| format!("Template: libpam-runtime/{question}\nDescription: lab\n"));
    write(
        "/var/lib/dpkg/info/libpam-runtime.templates",
        templates.join("\n"),
    );
    sh("mkdir -p /var/cache/debconf /var/lib/pam");
    pam_auth_update(&["--force"]);
    sh("rm -f /etc/pam.d/*.pam-old");
}

/// Runs pam-auth-update as a package's script does.
#[track_caller]
pub fn pam_auth_update(arguments: &[&str]) {
    let mut update = command("pam-auth-update");
    update
        .env("DEBIAN_FRONTEND", "noninteractive")
        .arg("--package")
        .args(arguments)
        .run();
}

/// Whether root's `su -` lets the user in, as when slurmd retrieves their environment.
#[track_caller]
pub fn su(user: &str) -> bool {
    got_in(
        &command("su")
            .args(["-c", "echo inside", "-", user])
            .finish(),
    )
}

fn got_in(done: &Finished) -> bool {
    done.stdout.lines().any(|line| line.trim() == "inside")
}

/// OpenSSH's server with Debian's PAM stack. It takes one key for every user, and passwords by PAM.
#[must_use = "the server is killed when this is dropped"]
pub struct Sshd {
    _process: Process,
}

impl Sshd {
    #[track_caller]
    pub fn start() -> Self {
        sh(&format!(
            "mkdir -p /run/sshd /etc/ssh; echo sshd:x:103:65534::/run/sshd:/usr/sbin/nologin >>/etc/passwd
             for key in /etc/ssh/lab_host_key {CLIENT_KEY}; do ssh-keygen -q -t ed25519 -N '' -f $key; done"
        ));
        let config = format!(
            "ListenAddress 127.0.0.1\nHostKey /etc/ssh/lab_host_key\nAuthorizedKeysFile {CLIENT_KEY}.pub\n\
             UsePAM yes\nKbdInteractiveAuthentication yes\nKexAlgorithms curve25519-sha256\nPrintLastLog no\n"
        );
        write("/etc/ssh/lab_config", config);
        let answer = "#!/bin/sh\ncase $1 in *[Nn]ew*) echo \"$NEW_PASSWORD\" ;; *) echo \"$PASSWORD\" ;; esac\n";
        write_with_mode(ASKPASS, answer, 0o755);
        let mut sshd = command("/usr/sbin/sshd");
        let mut process =
            Process::spawn("sshd", sshd.args(["-D", "-e", "-f", "/etc/ssh/lab_config"]));
        process.until_ready(|| TcpStream::connect("127.0.0.1:22").is_ok());
        Self { _process: process }
    }

    /// Whether the user gets in by key.
    #[track_caller]
    pub fn by_key(&self, user: &str) -> bool {
        got_in(&ssh(user, "publickey").finish())
    }

    /// Whether the user gets in by password. If PAM asks for a new one, it is given `new_password`.
    #[track_caller]
    pub fn by_password(&self, user: &str, password: &str, new_password: &str) -> bool {
        let mut ssh = ssh(user, "keyboard-interactive");
        ssh.env("SSH_ASKPASS", ASKPASS)
            .env("SSH_ASKPASS_REQUIRE", "force");
        got_in(
            &ssh.env("PASSWORD", password)
                .env("NEW_PASSWORD", new_password)
                .finish(),
        )
    }
}

fn ssh(user: &str, method: &str) -> Command {
    let mut ssh = command("ssh");
    ssh.env_remove("SSH_AUTH_SOCK");
    ssh.args(["-F", "none", "-i", CLIENT_KEY, "-l", user]);
    for option in [
        "StrictHostKeyChecking=no",
        "UserKnownHostsFile=/dev/null",
        "IdentitiesOnly=yes",
        "NumberOfPasswordPrompts=1",
    ] {
        ssh.args(["-o", option]);
    }
    ssh.arg("-o")
        .arg(format!("PreferredAuthentications={method}"));
    ssh.args(["127.0.0.1", "echo inside"]);
    ssh
}
