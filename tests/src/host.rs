//! Where a command runs: the sandbox's own host, a further node, or a rootless host.

use std::ffi::OsStr;
use std::os::unix::process::CommandExt as _;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;
use std::{fs, io};

use serde_json::Value;

use crate::command::{CommandExt, Finished, command, write_with_mode};
use crate::rootless::RootlessHost;
use crate::{Process, process, product, sandbox};

/// A host on which tests run commands. Clones are the same host.
#[derive(Clone)]
pub struct Host {
    kind: Kind,
}

#[derive(Clone)]
enum Kind {
    Local,
    Node(Arc<Node>),
    Rootless(Arc<RootlessHost>),
}

struct Node {
    name: String,
    /// Keeps the node's mount namespace in being.
    holder: Process,
}

impl Host {
    /// The host that the test itself runs on.
    pub fn local() -> Self {
        Self { kind: Kind::Local }
    }

    pub(crate) fn rootless(host: RootlessHost) -> Self {
        Self {
            kind: Kind::Rootless(Arc::new(host)),
        }
    }

    pub(crate) fn as_rootless(&self) -> Option<&RootlessHost> {
        match &self.kind {
            Kind::Rootless(host) => Some(host),
            Kind::Local | Kind::Node(_) => None,
        }
    }

    /// A further node, with its own copy of `/etc` (less `/etc/nsswarm`) and its own empty
    /// `/run/nsswarm`, `/var/lib/nsswarm` and `/run/nscd`. It shares all else, the network
    /// included.
    #[track_caller]
    pub fn node(name: &str) -> Self {
        let home = sandbox::folder(&format!("nodes/{name}"));
        let ready = home.join("ready");
        assert!(!ready.exists(), "there is already a node called {name}");
        // The node has its own /run and /var/lib, so that it needs no mount points in the local
        // host's.
        let script = r#"
            cp -a /etc "$0/etc"; rm -rf "$0/etc/nsswarm"; mount --bind "$0/etc" /etc
            own() {
                mkdir "$0/$2" "$0/$2.shared"; mount --rbind "$1" "$0/$2.shared"
                for entry in "$1"/*; do
                    case ${entry##*/} in nsswarm | nscd) ;; *) ln -s "$0/$2.shared/${entry##*/}" "$0/$2/" ;; esac
                done
            }
            own /var/lib lib; mount --bind "$0/lib" /var/lib
            own /run run; rm "$0/run/lab"; mkdir "$0/run/lab"; mount --rbind /run/lab "$0/run/lab"
            mount --rbind "$0/run" /run
            touch "$0/ready"; exec sleep infinity"#;
        let mut unshare = command("unshare");
        unshare.args(["--mount", "sh", "-ec", script]).arg(&home);
        let mut holder = Process::spawn(&format!("node-{name}"), &mut unshare);
        holder.until_ready(|| ready.exists());
        Self {
            kind: Kind::Node(Arc::new(Node {
                name: name.to_owned(),
                holder,
            })),
        }
    }

    pub fn name(&self) -> &str {
        match &self.kind {
            Kind::Local => "local",
            Kind::Node(node) => &node.name,
            Kind::Rootless(host) => &host.name,
        }
    }

    /// The path by which the test reaches this host's `absolute` path.
    pub fn path(&self, absolute: &str) -> PathBuf {
        match &self.kind {
            Kind::Local => absolute.into(),
            Kind::Node(node) => format!("/proc/{}/root{absolute}", node.holder.pid()).into(),
            Kind::Rootless(host) => host.path(absolute),
        }
    }

    /// Replaces a file on this host in one step, and makes its folder if need be.
    #[track_caller]
    pub fn write(&self, absolute: &str, content: impl AsRef<[u8]>) {
        self.write_with_mode(absolute, content, 0o644);
    }

    /// As [`write`](Self::write), with these permissions.
    #[track_caller]
    pub fn write_with_mode(&self, absolute: &str, content: impl AsRef<[u8]>, mode: u32) {
        match self.as_rootless() {
            Some(host) => host.write(absolute, content.as_ref(), mode),
            None => write_with_mode(self.path(absolute), content, mode),
        }
    }

    /// Removes a folder on this host with all that it holds, if it exists.
    #[track_caller]
    pub fn remove_folder(&self, absolute: &str) {
        assert!(
            self.as_rootless().is_some() || sandbox::is_inside(),
            "this works only inside sandbox::test or sandbox::main"
        );
        if let Err(error) = fs::remove_dir_all(self.path(absolute)) {
            assert_eq!(error.kind(), io::ErrorKind::NotFound, "removing {absolute}");
        }
    }

    /// The path of `nsswarm`, for [`command`](Self::command).
    #[track_caller]
    pub fn program(&self) -> PathBuf {
        if let Some(host) = self.as_rootless() {
            return host.program("nsswarm");
        }
        product::require_program();
        product::PROGRAM.into()
    }

    /// Starts a process of this host, with both its outputs appended to the log called `name`.
    #[track_caller]
    pub(crate) fn spawn(&self, name: &str, command: &mut Command) -> Process {
        let log = match self.as_rootless() {
            Some(host) => host.log_path(name),
            None => process::log_path(name),
        };
        Process::spawn_with_log(name, log, command)
    }

    /// A command on this host, as root, or as the one user of a rootless host.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        match self.as_rootless() {
            Some(host) => host.command(program.as_ref()),
            None => self.command_with_id(None, program.as_ref()),
        }
    }

    /// A command on this host, with `id` as its uid and only gid.
    pub fn command_as(&self, id: u32, program: impl AsRef<OsStr>) -> Command {
        self.command_with_id(Some(id), program.as_ref())
    }

    fn command_with_id(&self, id: Option<u32>, program: &OsStr) -> Command {
        assert!(
            sandbox::is_inside(),
            "this works only inside sandbox::test or sandbox::main"
        );
        let Kind::Node(node) = &self.kind else {
            let mut command = Command::new(program);
            if let Some(id) = id {
                command.uid(id).gid(id).current_dir("/");
            }
            return command;
        };
        let mut command = Command::new("nsenter");
        command.args(["--mount", "--target", &node.holder.pid().to_string()]);
        if let Some(id) = id {
            command.args([format!("--setuid={id}"), format!("--setgid={id}")]);
        }
        command.arg("--").arg(program);
        command
    }

    /// Runs a shell script that must succeed, and returns its output without the last newline.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        self.command("sh").args(["-ec", script]).run()
    }

    /// Runs `nsswarm` with these arguments, whatever its status.
    #[track_caller]
    pub fn nsswarm(&self, arguments: &[&str]) -> Finished {
        self.command(self.program()).args(arguments).finish()
    }

    /// Runs `nsswarm` with the words of `arguments`, whatever its status, and parses its output.
    #[track_caller]
    pub fn nsswarm_json(&self, arguments: &str) -> Value {
        let done = self.nsswarm(&arguments.split(' ').collect::<Vec<_>>());
        match serde_json::from_str(&done.stdout) {
            Ok(json) => json,
            Err(error) => panic!("nsswarm {arguments}: {error}: {done:?}"),
        }
    }

    /// Runs `nsswarm` with the words of `arguments`. It must exit with `code`. Returns all that it
    /// printed.
    #[track_caller]
    pub fn nsswarm_exits(&self, arguments: &str, code: i32) -> String {
        let done = self.nsswarm(&arguments.split(' ').collect::<Vec<_>>());
        assert_eq!(done.code(), code, "nsswarm {arguments}: {}", done.text());
        done.text()
    }

    /// Writes an nsswitch.conf with `services`, such as `files warm`, for passwd and group, and
    /// `files` for the rest.
    #[track_caller]
    pub fn nsswitch(&self, services: &str) {
        self.nsswitch_lines(&[("passwd", services), ("group", services)]);
    }

    /// Writes an nsswitch.conf with these databases and services, and `files` for the rest.
    #[track_caller]
    pub fn nsswitch_lines(&self, lines: &[(&str, &str)]) {
        let names_warm = lines.iter().any(|(_, services)| services.contains("warm"));
        if names_warm && self.as_rootless().is_none() {
            product::require_module();
        }
        let usual = [
            "passwd",
            "group",
            "shadow",
            "gshadow",
            "hosts",
            "services",
            "protocols",
            "rpc",
            "netgroup",
        ];
        let rest = usual
            .into_iter()
            .filter(|database| lines.iter().all(|(given, _)| given != database));
        let all = lines
            .iter()
            .copied()
            .chain(rest.map(|database| (database, "files")));
        let text: String = all
            .map(|(database, services)| format!("{database}: {services}\n"))
            .collect();
        self.write("/etc/nsswitch.conf", text);
    }

    /// The line that `getent DATABASE KEY` prints, if the key is found.
    #[track_caller]
    pub fn getent(&self, database: &str, key: impl ToString) -> Option<String> {
        let done = self
            .command("getent")
            .args([database, "--", &key.to_string()])
            .finish();
        assert!(matches!(done.code(), 0 | 2), "getent {database}: {done:?}");
        done.succeeded().then_some(done.stdout)
    }

    /// The lines of a whole enumeration, sorted.
    #[track_caller]
    pub fn getent_all(&self, database: &str) -> Vec<String> {
        let mut lines: Vec<_> = self
            .command("getent")
            .arg(database)
            .run()
            .lines()
            .map(String::from)
            .collect();
        lines.sort();
        lines
    }

    /// The gids that `id -G USER` prints, sorted, if the user is found.
    #[track_caller]
    pub fn groups_of(&self, user: &str) -> Option<Vec<u32>> {
        let done = self.command("id").args(["-G", "--", user]).finish();
        let mut gids: Vec<u32> = done
            .stdout
            .split_whitespace()
            .map(|gid| gid.parse().expect("a gid"))
            .collect();
        gids.sort_unstable();
        done.succeeded().then_some(gids)
    }
}

/// [`Host::nsswitch`] on the local host.
#[track_caller]
pub fn nsswitch(services: &str) {
    Host::local().nsswitch(services);
}

/// [`Host::getent`] on the local host.
#[track_caller]
pub fn getent(database: &str, key: impl ToString) -> Option<String> {
    Host::local().getent(database, key)
}

/// [`Host::groups_of`] on the local host.
#[track_caller]
pub fn groups_of(user: &str) -> Option<Vec<u32>> {
    Host::local().groups_of(user)
}
