//! Runs `su -` as slurmd does for a job with `--export=NONE`, and keeps what slurmd throws away.

use std::fs;
use std::io::{self, Read};
use std::process::{Command, ExitStatus, Stdio};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::files::text_of;

/// slurmd looks for marks like these around the environment.
const BEGIN: &str = "NSSWARM_ENVIRONMENT_BEGINS";
const END: &str = "NSSWARM_ENVIRONMENT_ENDS";
const MOST_OUTPUT: u64 = 1 << 20;

pub(crate) struct Attempt {
    /// `None` if the time ran out.
    pub(crate) status: Option<ExitStatus>,
    pub(crate) took: Duration,
    pub(crate) has_environment: bool,
    /// The last lines of stdout before the environment, and of stderr.
    pub(crate) output: Vec<String>,
    /// The command line of the newest process that was left at the end, if any.
    pub(crate) last_process: String,
}

pub(crate) fn attempt(user: &str, limit: Duration) -> io::Result<Attempt> {
    // su starts a session of its own, and a profile may start daemons. This way all of them stay
    // our descendants.
    nix::sys::prctl::set_child_subreaper(true)?;
    let script = format!("/bin/echo; /bin/echo {BEGIN}; /usr/bin/env; /bin/echo {END}");
    let start = Instant::now();
    let mut su = Command::new("/bin/su")
        .args(["-c", &script, "-", "--", user])
        .env_clear()
        .current_dir("/")
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()?;
    let readers = [su.stdout.take().map(collect), su.stderr.take().map(collect)];
    let mut status = su.try_wait()?;
    while status.is_none() && start.elapsed() < limit {
        thread::sleep(Duration::from_millis(10));
        status = su.try_wait()?;
    }
    let took = start.elapsed();
    let command_line = |pid| text_of(format!("/proc/{pid}/cmdline")).replace('\0', " ");
    let last_process = descendants().pop().map(command_line).unwrap_or_default();
    // A process in uninterruptible sleep, as on a dead NFS mount, outlives SIGKILL and keeps the
    // pipes open.
    let deadline = Instant::now() + Duration::from_secs(2);
    while Instant::now() < deadline {
        let left = descendants();
        if left.is_empty() && readers.iter().flatten().all(JoinHandle::is_finished) {
            break;
        }
        for pid in left {
            let _ = kill(pid, Signal::SIGKILL);
        }
        thread::sleep(Duration::from_millis(10));
    }
    let _ = su.try_wait();
    let [stdout, stderr] = readers.map(|reader| match reader {
        Some(reader) if reader.is_finished() => reader.join().unwrap_or_default(),
        _ => String::new(),
    });
    let mark = format!("\n{BEGIN}\n");
    let (before, after) = stdout.split_once(&mark).unwrap_or((&stdout, ""));
    Ok(Attempt {
        status,
        took,
        has_environment: after.lines().any(|line| line == END),
        output: [last_lines("stdout", before), last_lines("stderr", &stderr)].concat(),
        last_process,
    })
}

fn collect(mut pipe: impl Read + Send + 'static) -> JoinHandle<String> {
    thread::spawn(move || {
        let mut bytes = Vec::new();
        let _ = pipe.by_ref().take(MOST_OUTPUT).read_to_end(&mut bytes);
        let _ = io::copy(&mut pipe, &mut io::sink());
        String::from_utf8_lossy(&bytes).into_owned()
    })
}

fn last_lines(stream: &str, text: &str) -> Vec<String> {
    let mut lines: Vec<_> = text.lines().collect();
    lines.retain(|line| !line.trim().is_empty());
    let last = &lines[lines.len().saturating_sub(20)..];
    let shown = |line| nsswarm_core::text::printable(format!("{stream}: {line:.300}"));
    last.iter().map(shown).collect()
}

/// Our living descendants, each after its parent.
fn descendants() -> Vec<Pid> {
    let parent_of = |pid: i32| {
        let stat = text_of(format!("/proc/{pid}/stat"));
        let mut fields = stat.rsplit_once(") ")?.1.split(' ');
        fields.next().filter(|&state| state != "Z")?;
        Some((pid, fields.next()?.parse::<i32>().ok()?))
    };
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let all: Vec<_> = entries
        .filter_map(|entry| parent_of(entry.file_name().to_str()?.parse().ok()?))
        .collect();
    let (mut family, mut next) = (vec![Pid::this()], 0);
    while let Some(&parent) = family.get(next) {
        let children = all.iter().filter(|&&(_, of)| of == parent.as_raw());
        family.extend(children.map(|&(pid, _)| Pid::from_raw(pid)));
        next += 1;
    }
    family.split_off(1)
}
