//! A long-running process with a log.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};

pub use nix::sys::signal::Signal;
use nix::unistd::Pid;

use crate::command::{spawn, until};
use crate::sandbox;

/// A server, peer or daemon. It is killed when dropped.
#[must_use = "the process is killed when this is dropped"]
pub struct Process {
    name: String,
    child: Child,
    log: PathBuf,
}

impl Process {
    /// Starts `command`, with both its outputs appended to the log called `name`.
    #[track_caller]
    pub fn spawn(name: &str, command: &mut Command) -> Self {
        Self::spawn_with_log(name, log_path(name), command)
    }

    #[track_caller]
    pub(crate) fn spawn_with_log(name: &str, log: PathBuf, command: &mut Command) -> Self {
        let file = || {
            File::options()
                .create(true)
                .append(true)
                .open(&log)
                .expect("a log file")
        };
        let child = spawn(command.stdin(Stdio::null()).stdout(file()).stderr(file()));
        Self {
            name: name.to_owned(),
            child,
            log,
        }
    }

    /// Polls until `ready` holds, and fails at once if the process ends first.
    #[track_caller]
    pub fn until_ready(&mut self, mut ready: impl FnMut() -> bool) {
        let mut ended = None;
        until(&format!("{} is ready", self.name), || {
            ended = self.exit_status();
            ended.is_some() || ready()
        });
        assert!(
            ended.is_none(),
            "{} ended before it was ready: {ended:?}",
            self.name
        );
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    #[track_caller]
    pub fn signal(&self, signal: Signal) {
        nix::sys::signal::kill(Pid::from_raw(self.pid().cast_signed()), signal)
            .expect("the process exists");
    }

    /// Stops the process where it is. Its sockets stay open, and the kernel still accepts
    /// connections to them.
    #[track_caller]
    pub fn freeze(&self) {
        self.signal(Signal::SIGSTOP);
        until(&format!("{} is frozen", self.name), || {
            let mut threads = fs::read_dir(format!("/proc/{}/task", self.pid()))
                .expect("its threads")
                .flatten();
            threads.all(|thread| {
                status_field(&thread.path(), "State").is_none_or(|state| state.starts_with('T'))
            })
        });
    }

    #[track_caller]
    pub fn thaw(&self) {
        self.signal(Signal::SIGCONT);
    }

    /// Ends it with SIGKILL. Does nothing if it has ended.
    pub fn kill(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }

    /// Ends it with SIGTERM, and waits.
    #[track_caller]
    pub fn terminate(&mut self) -> ExitStatus {
        if self.is_running() {
            self.signal(Signal::SIGTERM);
            self.thaw();
        }
        self.wait_for_exit()
    }

    /// Waits for it to end by itself.
    #[track_caller]
    pub fn wait_for_exit(&mut self) -> ExitStatus {
        until(&format!("{} ends", self.name), || !self.is_running());
        self.child.wait().expect("its status")
    }

    pub fn is_running(&mut self) -> bool {
        self.exit_status().is_none()
    }

    /// All that processes of this name have printed in this sandbox.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).expect("the log")).into_owned()
    }

    /// A figure from `/proc/PID/status`, such as `VmRSS`, `VmHWM` or `RssAnon`.
    #[track_caller]
    pub fn memory_kib(&self, field: &str) -> u64 {
        let value = status_field(Path::new(&format!("/proc/{}", self.pid())), field);
        value
            .and_then(|value| value.strip_suffix(" kB")?.parse().ok())
            .expect("a running process and a known field")
    }

    #[track_caller]
    pub fn rss_kib(&self) -> u64 {
        self.memory_kib("VmRSS")
    }

    fn exit_status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().expect("its status")
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

/// The log called `name`. Its end is printed when a test fails, so point a server's own log file
/// here.
pub fn log_path(name: &str) -> PathBuf {
    sandbox::folder("logs").join(format!("{name}.log"))
}

/// Prints the end of each log.
pub fn print_logs() {
    print_logs_in(&sandbox::folder("logs"));
}

pub(crate) fn print_logs_in(folder: &Path) {
    const LINES: usize = 40;
    let mut logs: Vec<_> = fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .collect();
    logs.sort_by_key(fs::DirEntry::file_name);
    for log in logs {
        let bytes = fs::read(log.path()).unwrap_or_default();
        let text = String::from_utf8_lossy(&bytes);
        let count = text.lines().count();
        if count > 0 {
            eprintln!("---- {} ({count} lines)", log.file_name().display());
            text.lines()
                .skip(count.saturating_sub(LINES))
                .for_each(|line| eprintln!("{line:.400}"));
        }
    }
}

fn status_field(process: &Path, field: &str) -> Option<String> {
    let status = fs::read_to_string(process.join("status")).ok()?;
    status.lines().find_map(|line| {
        Some(
            line.strip_prefix(field)?
                .strip_prefix(':')?
                .trim()
                .to_owned(),
        )
    })
}
