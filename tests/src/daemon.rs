//! The nsswarm daemon.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::ops::{Deref, DerefMut};
use std::process::Command;

use serde_json::Value;

use crate::command::{Finished, PATIENCE};
use crate::process::Signal;
use crate::{Host, Process};

pub const CONFIG: &str = "/etc/nsswarm/config.toml";
pub const LIVE: &str = "/run/nsswarm";
pub const DURABLE: &str = "/var/lib/nsswarm";
pub const SNAPSHOT: &str = "/run/nsswarm/snapshot";
pub const SOCKET: &str = "/run/nsswarm/socket";
pub const METRICS_PORT: u16 = 19276;

/// `nsswarm run` on one host. It is also a [`Process`], for `freeze`, `kill`, `log`, `rss_kib` and
/// so on.
#[must_use = "the daemon is killed when this is dropped"]
pub struct Daemon {
    /// Comes first, so that it is killed before its host's folder is removed.
    process: Process,
    pub host: Host,
}

impl Daemon {
    /// Writes the configuration, starts the daemon on the local host, and waits until lookups can
    /// be answered.
    #[track_caller]
    pub fn start(config: &str) -> Self {
        Self::start_on(&Host::local(), config)
    }

    /// As [`start`](Self::start), on any host.
    #[track_caller]
    pub fn start_on(host: &Host, config: &str) -> Self {
        let mut daemon = Self::spawn_on(host, config);
        daemon.until_serving();
        daemon
    }

    /// Starts a daemon that lookups on `host` ask, and waits for its first refresh.
    #[track_caller]
    pub fn serve_on(host: &Host, config: &str) -> Self {
        host.nsswitch("files warm");
        let daemon = Self::start_on(host, config);
        daemon.refresh();
        daemon
    }

    /// Writes the configuration and starts the daemon on the local host, without waiting.
    #[track_caller]
    pub fn spawn(config: &str) -> Self {
        Self::spawn_on(&Host::local(), config)
    }

    /// As [`spawn`](Self::spawn), on any host.
    #[track_caller]
    pub fn spawn_on(host: &Host, config: &str) -> Self {
        host.write(CONFIG, config);
        Self::spawn_command(host, host.command(host.program()).arg("run"))
    }

    /// Starts the daemon by a command of the caller's, such as one with another uid or environment.
    #[track_caller]
    pub fn spawn_command(host: &Host, command: &mut Command) -> Self {
        Self {
            host: host.clone(),
            process: host.spawn(&format!("nsswarm-{}", host.name()), command),
        }
    }

    /// Waits until this daemon is up and has data, be it restored or fetched.
    #[track_caller]
    pub fn until_serving(&mut self) {
        let host = &self.host;
        self.process
            .until_ready(|| host.nsswarm(&["status"]).code() < 2);
    }

    /// Kills the daemon if it still runs, and starts it again as root, without waiting.
    #[track_caller]
    pub fn respawn(&mut self) {
        self.kill();
        let mut command = self.host.command(self.host.program());
        *self = Self::spawn_command(&self.host, command.arg("run"));
    }

    /// [`respawn`](Self::respawn), then [`until_serving`](Self::until_serving).
    #[track_caller]
    pub fn restart(&mut self) {
        self.respawn();
        self.until_serving();
    }

    /// Kills the daemon and empties `/run/nsswarm`, as a reboot does. The durable state stays.
    #[track_caller]
    pub fn power_off(&mut self) {
        self.kill();
        self.host.remove_folder(LIVE);
    }

    /// Replaces the configuration file. The daemon is not told.
    #[track_caller]
    pub fn write_config(&self, config: &str) {
        self.host.write(CONFIG, config);
    }

    /// Replaces the configuration file, and returns once the daemon runs with it.
    #[track_caller]
    pub fn reload(&self, config: &str) {
        self.write_config(config);
        self.host.nsswarm_exits("reload", 0);
    }

    /// Replaces the configuration file and sends SIGHUP. The daemon loads it some time later.
    #[track_caller]
    pub fn send_sighup_for(&self, config: &str) {
        self.write_config(config);
        self.signal(Signal::SIGHUP);
    }

    /// Runs `nsswarm` with these arguments on the daemon's host, whatever its status.
    #[track_caller]
    pub fn nsswarm(&self, arguments: &[&str]) -> Finished {
        self.host.nsswarm(arguments)
    }

    /// Runs `nsswarm refresh`, which must succeed.
    #[track_caller]
    pub fn refresh(&self) {
        let done = self.nsswarm(&["refresh"]);
        assert!(done.succeeded(), "nsswarm refresh: {done:?}");
    }

    /// What `nsswarm status --json` prints.
    #[track_caller]
    pub fn status(&self) -> Value {
        self.host.nsswarm_json("status --json")
    }

    /// The exit code of `nsswarm status`: 0 healthy, 1 degraded, 2 no daemon or no data.
    #[track_caller]
    pub fn health(&self) -> i32 {
        self.nsswarm(&["status"]).code()
    }

    /// The page at the default metrics address. Nodes share the network: for theirs, see
    /// [`scrape`].
    #[track_caller]
    pub fn metrics(&self) -> String {
        scrape(METRICS_PORT)
    }

    /// [`sum_of`] this daemon's [`metrics`](Self::metrics).
    #[track_caller]
    pub fn metric(&self, series: &str) -> Option<f64> {
        sum_of(&self.metrics(), series)
    }
}

impl Deref for Daemon {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

impl DerefMut for Daemon {
    fn deref_mut(&mut self) -> &mut Process {
        &mut self.process
    }
}

/// The body of `http://127.0.0.1:PORT/metrics`.
#[track_caller]
pub fn scrape(port: u16) -> String {
    // A daemon answers lookups before it opens this port.
    let mut stream = None;
    crate::until("the metrics port is open", || {
        stream = TcpStream::connect(("127.0.0.1", port)).ok();
        stream.is_some()
    });
    let mut stream = stream.expect("a connection");
    stream.set_read_timeout(Some(PATIENCE)).expect("a timeout");
    stream
        .write_all(b"GET /metrics HTTP/1.0\r\nHost: localhost\r\n\r\n")
        .expect("sending the request");
    let mut response = String::new();
    stream.read_to_string(&mut response).expect("the response");
    let (head, body) = response.split_once("\r\n\r\n").expect("an HTTP response");
    assert_eq!(head.split(' ').nth(1), Some("200"), "{head}");
    body.to_owned()
}

/// The value of one series on a metrics page, such as `name{label="x"}`. A bare name gives the sum
/// over its labels.
pub fn sum_of(page: &str, series: &str) -> Option<f64> {
    let samples = page
        .lines()
        .filter_map(|line| line.strip_prefix(series))
        .filter(|rest| rest.starts_with([' ', '{']));
    samples
        .filter_map(|rest| rest.rsplit(' ').next()?.parse().ok())
        .reduce(|sum: f64, value| sum + value)
}
