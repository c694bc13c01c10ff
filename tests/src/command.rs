//! Short commands, files and waiting.

use std::ffi::OsStr;
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};
use std::{fs, thread};

use crate::{Host, sandbox};

/// How long [`until`] waits. It is generous because tests share the machine.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// A command on the sandbox's own host, as root.
pub fn command(program: impl AsRef<OsStr>) -> Command {
    Host::local().command(program)
}

/// A command on the sandbox's own host, with `id` as its uid and only gid.
pub fn command_as(id: u32, program: impl AsRef<OsStr>) -> Command {
    Host::local().command_as(id, program)
}

/// Runs a shell script that must succeed, and returns its output without the last newline.
#[track_caller]
pub fn sh(script: &str) -> String {
    Host::local().sh(script)
}

/// What a command did. Bytes that are not UTF-8 are replaced; use `Command::output` where they
/// matter.
#[derive(Debug)]
pub struct Finished {
    pub status: ExitStatus,
    /// Without the last newline.
    pub stdout: String,
    /// Without the last newline.
    pub stderr: String,
    pub took: Duration,
}

impl Finished {
    pub fn succeeded(&self) -> bool {
        self.status.success()
    }

    /// The exit code. Panics if a signal ended the command.
    #[track_caller]
    pub fn code(&self) -> i32 {
        self.status
            .code()
            .unwrap_or_else(|| panic!("ended by a signal: {self:?}"))
    }

    /// Both outputs together.
    pub fn text(&self) -> String {
        format!("{}\n{}", self.stdout, self.stderr)
    }
}

/// Ways to run a command to its end.
pub trait CommandExt {
    /// Runs it, whatever its status.
    fn finish(&mut self) -> Finished;
    /// Runs it with `input` as its standard input, whatever its status.
    fn finish_with(&mut self, input: impl AsRef<[u8]>) -> Finished;
    /// Runs it, demands success, and returns its output without the last newline.
    fn run(&mut self) -> String;
    /// As [`run`](Self::run), with `input` as its standard input.
    fn run_with(&mut self, input: impl AsRef<[u8]>) -> String;
}

impl CommandExt for Command {
    #[track_caller]
    fn finish(&mut self) -> Finished {
        self.finish_with("")
    }

    #[track_caller]
    fn finish_with(&mut self, input: impl AsRef<[u8]>) -> Finished {
        let (input, start) = (input.as_ref(), Instant::now());
        let mut child = spawn(
            self.stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .stderr(Stdio::piped()),
        );
        let stdin = child.stdin.take().filter(|_| !input.is_empty());
        let output = thread::scope(|scope| {
            if let Some(mut stdin) = stdin {
                // A command that stops reading says why in its status.
                scope.spawn(move || stdin.write_all(input).ok());
            }
            child.wait_with_output().expect("a command's output")
        });
        let text = |bytes: &[u8]| {
            String::from_utf8_lossy(bytes.strip_suffix(b"\n").unwrap_or(bytes)).into_owned()
        };
        let took = start.elapsed();
        Finished {
            status: output.status,
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
            took,
        }
    }

    #[track_caller]
    fn run(&mut self) -> String {
        self.run_with("")
    }

    #[track_caller]
    fn run_with(&mut self, input: impl AsRef<[u8]>) -> String {
        let done = self.finish_with(input);
        assert!(
            done.succeeded(),
            "{self:?}: {}\n{:.4000}\n{:.4000}",
            done.status,
            done.stdout,
            done.stderr
        );
        done.stdout
    }
}

#[track_caller]
pub(crate) fn spawn(command: &mut Command) -> Child {
    match command.spawn() {
        Ok(child) => child,
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            panic!(
                "{} is missing: install it, or run scripts/setup as root",
                command.get_program().display()
            )
        }
        Err(error) => panic!("cannot start {command:?}: {error}"),
    }
}

/// Polls until `condition` holds, for at most [`PATIENCE`], and returns how long that took.
#[track_caller]
pub fn until(what: &str, condition: impl FnMut() -> bool) -> Duration {
    until_within(PATIENCE, what, condition)
}

/// As [`until`], with a limit of its own.
#[track_caller]
pub fn until_within(limit: Duration, what: &str, mut condition: impl FnMut() -> bool) -> Duration {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < limit, "not within {limit:?}: {what}");
        thread::sleep(
            (start.elapsed() / 20).clamp(Duration::from_millis(5), Duration::from_millis(100)),
        );
    }
    start.elapsed()
}

/// The result of `action`, and how long it took.
pub fn timed<T>(action: impl FnOnce() -> T) -> (T, Duration) {
    let start = Instant::now();
    (action(), start.elapsed())
}

/// Replaces a file in one step, and makes its folder if need be.
#[track_caller]
pub fn write(path: impl AsRef<Path>, content: impl AsRef<[u8]>) {
    write_with_mode(path, content, 0o644);
}

/// As [`write()`], for a file that only root may read.
#[track_caller]
pub fn write_private(path: impl AsRef<Path>, content: impl AsRef<[u8]>) {
    write_with_mode(path, content, 0o600);
}

/// As [`write()`], with these permissions.
#[track_caller]
pub fn write_with_mode(path: impl AsRef<Path>, content: impl AsRef<[u8]>, mode: u32) {
    assert!(
        sandbox::is_inside(),
        "this works only inside sandbox::test or sandbox::main"
    );
    let path = path.as_ref();
    let new = path.with_added_extension("lab-new");
    let written = (path.parent().map_or(Ok(()), fs::create_dir_all))
        .and_then(|()| fs::write(&new, content))
        .and_then(|()| fs::set_permissions(&new, fs::Permissions::from_mode(mode)))
        .and_then(|()| fs::rename(&new, path));
    if let Err(error) = written {
        panic!("cannot write {}: {error}", path.display());
    }
}

/// Compiles C source with gcc, once in each sandbox, and returns the result's path. `flags` follow
/// `-O2 -pthread`.
#[track_caller]
pub fn compile_c(name: &str, source: &str, flags: &[&str]) -> PathBuf {
    let program = sandbox::folder("bin").join(name);
    if !program.exists() {
        let mut gcc = command("gcc");
        gcc.args([
            "-O2", "-pthread", "-Wall", "-Wextra", "-x", "c", "-", "-x", "none", "-o",
        ])
        .arg(&program);
        gcc.args(flags).run_with(source);
    }
    program
}

/// The files at any depth under `folder`, relative to it and sorted.
#[track_caller]
pub fn files_under(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder)
        .unwrap_or_else(|error| panic!("cannot list {}: {error}", folder.display()));
    let mut files = Vec::new();
    for entry in entries.flatten() {
        let name = PathBuf::from(entry.file_name());
        if entry.path().is_dir() {
            let inner = files_under(&entry.path());
            files.extend(inner.iter().map(|file| name.join(file)));
        } else {
            files.push(name);
        }
    }
    files.sort();
    files
}
