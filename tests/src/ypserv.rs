//! A real NIS server behind rpcbind. A sandbox has room for one.

use std::fs;
use std::ops::{Deref, DerefMut};
use std::path::PathBuf;
use std::time::{SystemTime, UNIX_EPOCH};

use crate::command::{CommandExt, command, until, write};
use crate::{Process, Site};

/// The NIS domain, which is also made the sandbox's own.
pub const DOMAIN: &str = "labnis";
/// Where ypserv listens, on TCP and UDP.
pub const PORT: u16 = 834;

/// ypserv on 127.0.0.1. It is also a [`Process`], for `freeze`, `thaw` and `kill`.
#[must_use = "the server is killed when this is dropped"]
pub struct Ypserv {
    pub rpcbind: Process,
    process: Process,
    /// The second in which a map was last built.
    built: u64,
}

impl Ypserv {
    /// Starts a server with the four passwd and group maps of `site`.
    #[track_caller]
    pub fn start(site: &Site) -> Self {
        Self::start_with_lines(&site.passwd_lines(), &site.group_lines())
    }

    /// Starts a server with the four maps made from these lines. As in a real one, the last line
    /// with a key wins.
    #[track_caller]
    pub fn start_with_lines(passwd: &[impl AsRef<[u8]>], group: &[impl AsRef<[u8]>]) -> Self {
        command("domainname").arg(DOMAIN).run();
        write("/var/yp/securenets", "255.0.0.0 127.0.0.0\n");
        write("/etc/ypserv.conf", "files: 30\n");
        for folder in [map_path(""), "/run/rpcbind".into()] {
            fs::create_dir_all(folder).expect("a folder for NIS");
        }
        build_accounts(passwd, group);
        let mut rpcbind = Process::spawn("rpcbind", command("rpcbind").arg("-f"));
        rpcbind.until_ready(|| {
            command("rpcinfo")
                .args(["-p", "127.0.0.1"])
                .finish()
                .succeeded()
        });
        Self {
            rpcbind,
            built: this_second(),
            process: launch(PORT),
        }
    }

    /// The `[source]` table for this server, left open so that more keys may follow.
    pub fn source(&self) -> String {
        format!("[source]\nkind = \"nis\"\ndomain = \"{DOMAIN}\"\nservers = [\"127.0.0.1\"]\n")
    }

    /// Rebuilds the four passwd and group maps. The server must not be frozen.
    #[track_caller]
    pub fn publish(&mut self, site: &Site) {
        self.publish_lines(&site.passwd_lines(), &site.group_lines());
    }

    /// As [`publish`](Self::publish), from lines.
    #[track_caller]
    pub fn publish_lines(&mut self, passwd: &[impl AsRef<[u8]>], group: &[impl AsRef<[u8]>]) {
        self.rebuild(|| build_accounts(passwd, group));
    }

    /// Builds any map from keys and values.
    #[track_caller]
    pub fn write_map(&mut self, map: &str, records: &[(impl AsRef<[u8]>, impl AsRef<[u8]>)]) {
        self.rebuild(|| {
            build(
                map,
                records
                    .iter()
                    .map(|(key, value)| (key.as_ref(), value.as_ref())),
                &[],
            )
        });
    }

    /// Builds a map that is served only to callers on a port under 1024, as `shadow.byname` usually
    /// is.
    #[track_caller]
    pub fn write_secure_map(
        &mut self,
        map: &str,
        records: &[(impl AsRef<[u8]>, impl AsRef<[u8]>)],
    ) {
        self.rebuild(|| {
            build(
                map,
                records
                    .iter()
                    .map(|(key, value)| (key.as_ref(), value.as_ref())),
                &["-s"],
            )
        });
    }

    #[track_caller]
    pub fn remove_map(&mut self, map: &str) {
        self.rebuild(|| fs::remove_file(map_path(map)).expect("the map exists"));
    }

    /// Ends the server, which tells rpcbind as it goes. After `kill`, rpcbind still names its port.
    #[track_caller]
    pub fn stop(&mut self) {
        self.terminate();
    }

    /// Ends the server if it still runs, and starts it again.
    #[track_caller]
    pub fn restart(&mut self) {
        self.restart_on(PORT);
    }

    /// As [`restart`](Self::restart), on another port.
    #[track_caller]
    pub fn restart_on(&mut self, port: u16) {
        self.stop();
        self.process = launch(port);
    }

    #[track_caller]
    fn rebuild(&mut self, change: impl FnOnce()) {
        // A map's version is the second in which it was built, so two builds in one second look
        // alike.
        until("the next second", || this_second() != self.built);
        change();
        self.built = this_second();
        if self.is_running() {
            // Makes the server close the maps that it holds open.
            command("/usr/lib/yp/makedbm").arg("-c").run();
        }
    }
}

impl Deref for Ypserv {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

impl DerefMut for Ypserv {
    fn deref_mut(&mut self) -> &mut Process {
        &mut self.process
    }
}

/// The file that holds a map.
pub fn map_path(map: &str) -> PathBuf {
    format!("/var/yp/{DOMAIN}/{map}").into()
}

/// Lags as `time(2)` does, which reads a clock that moves once in a tick.
fn this_second() -> u64 {
    let now = SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .expect("a date after 1970");
    now.saturating_sub(std::time::Duration::from_millis(20))
        .as_secs()
}

#[track_caller]
fn launch(port: u16) -> Process {
    let mut process = Process::spawn(
        "ypserv",
        command("ypserv").args(["-f", "-p", &port.to_string()]),
    );
    process.until_ready(|| {
        command("rpcinfo")
            .args(["-T", "tcp", "127.0.0.1", "100004", "2"])
            .finish()
            .succeeded()
    });
    process
}

#[track_caller]
fn build_accounts(passwd: &[impl AsRef<[u8]>], group: &[impl AsRef<[u8]>]) {
    let passwd: Vec<&[u8]> = passwd.iter().map(AsRef::as_ref).collect();
    let group: Vec<&[u8]> = group.iter().map(AsRef::as_ref).collect();
    let maps = [
        ("passwd.byname", &passwd, 0),
        ("passwd.byuid", &passwd, 2),
        ("group.byname", &group, 0),
    ];
    for (map, lines, field) in maps.into_iter().chain([("group.bygid", &group, 2)]) {
        let keyed = lines
            .iter()
            .filter_map(|&line| Some((line.split(|&byte| byte == b':').nth(field)?, line)));
        build(map, keyed.filter(|(key, _)| !key.is_empty()), &[]);
    }
}

#[track_caller]
fn build<'a>(map: &str, records: impl Iterator<Item = (&'a [u8], &'a [u8])>, flags: &[&str]) {
    let input: Vec<u8> = records
        .flat_map(|(key, value)| [key, b"\t", value, b"\n"].concat())
        .collect();
    let mut makedbm = command("/usr/lib/yp/makedbm");
    makedbm
        .args(flags)
        .args(["--no-limit-check", "-m", "localhost", "-"])
        .arg(map_path(map))
        .run_with(input);
}
