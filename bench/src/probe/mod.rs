//! Each measurement runs in a new process of this program, a probe. So it meets glibc as any
//! program does, it can be put on another node of the sandbox, and it can be ended when a lookup
//! hangs.

pub mod glibc;
pub mod program;
pub mod question;
pub mod timing;

use std::io::{self, Read, Write};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;
use std::{fmt, thread};

use anyhow::{Context, Result, anyhow};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use self::program::RunPrograms;
use self::timing::{Enumerate, Once, Repeat};
use crate::host::clues::Gather;

pub trait Job {
    type Outcome: Serialize + DeserializeOwned;

    fn into_task(self) -> Task;
    /// Runs in the probe.
    fn perform(self) -> Result<Self::Outcome>;
}

/// A job on its way to the probe.
#[derive(Serialize, Deserialize)]
pub enum Task {
    Once(Once),
    Repeat(Repeat),
    Enumerate(Enumerate),
    Gather(Gather),
    RunPrograms(RunPrograms),
}

/// The probe was ended after waiting this long.
#[derive(Debug)]
pub struct TimedOut(pub Duration);

impl fmt::Display for TimedOut {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(
            out,
            "no answer within {}",
            humantime::format_duration(self.0)
        )
    }
}

impl std::error::Error for TimedOut {}

pub fn this_program() -> Result<PathBuf> {
    std::env::current_exe().context("cannot find this program's file; mount /proc")
}

/// Has `job` done by the probe that `program` starts.
pub fn run<J: Job>(mut program: Command, job: J, patience: Duration) -> Result<J::Outcome> {
    let task = serde_json::to_vec(&job.into_task())?;
    program
        .arg("probe")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped());
    let mut child = program
        .spawn()
        .with_context(|| format!("cannot start {program:?}"))?;
    let (mut input, mut output) = child
        .stdin
        .take()
        .zip(child.stdout.take())
        .expect("both are piped");
    let (send, receive) = mpsc::channel();
    thread::spawn(move || {
        let mut reply = Vec::new();
        // A probe that dies early is reported by its status.
        let _ = input.write_all(&task);
        drop(input);
        let _ = output.read_to_end(&mut reply);
        let _ = send.send(reply);
    });
    let Ok(reply) = receive.recv_timeout(patience) else {
        child.kill()?;
        child.wait()?;
        return Err(TimedOut(patience).into());
    };
    let status = child.wait()?;
    let outcome: Result<J::Outcome, String> = serde_json::from_slice(&reply)
        .map_err(|_| anyhow!("the measuring process gave no result ({status})"))?;
    outcome.map_err(|message| anyhow!(message))
}

/// The probe's `main`.
pub fn serve() -> Result<()> {
    fn reply(job: impl Job) -> Result<()> {
        let outcome = job.perform().map_err(|error| format!("{error:#}"));
        Ok(io::stdout().write_all(&serde_json::to_vec(&outcome)?)?)
    }
    match serde_json::from_str(&io::read_to_string(io::stdin())?)? {
        Task::Once(job) => reply(job),
        Task::Repeat(job) => reply(job),
        Task::Enumerate(job) => reply(job),
        Task::Gather(job) => reply(job),
        Task::RunPrograms(job) => reply(job),
    }
}

/// The least that a server on a Unix socket can do for each connection.
pub fn serve_echo(socket: &Path) -> Result<()> {
    let listener = UnixListener::bind(socket)
        .with_context(|| format!("cannot listen on {}", socket.display()))?;
    let mut message = [0; glibc::ECHO_BYTES];
    loop {
        let (mut stream, _) = listener.accept()?;
        // The client checks what it gets.
        let _ = stream
            .read_exact(&mut message)
            .and_then(|()| stream.write_all(&message));
    }
}
