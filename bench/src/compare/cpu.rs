//! CPU time: that of a daemon, and that of the write which it is compared with.

use std::fs;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nix::time::ClockId;
use nix::unistd::Pid;
use nsswarm_lab::{Daemon, sandbox};

/// A daemon is quiet when it has used less than `QUIET_MS` of CPU in `QUIET_WINDOW`.
const QUIET_WINDOW: Duration = Duration::from_secs(2);
const QUIET_MS: f64 = 1.0;
const QUIET_PATIENCE: Duration = Duration::from_mins(5);

/// The CPU time of a daemon so far, with the kernel's share and with threads that have ended.
pub fn used_ms(daemon: &Daemon) -> Result<f64> {
    let pid = Pid::from_raw(daemon.pid().cast_signed());
    let clock = ClockId::pid_cpu_clock_id(pid).context("the daemon has ended")?;
    read_ms(clock)
}

/// Waits until the daemons have finished their background work.
pub fn until_quiet(daemons: &[&Daemon]) -> Result<()> {
    let total_ms = || daemons.iter().map(|it| used_ms(it)).sum::<Result<f64>>();
    let began = Instant::now();
    loop {
        let before = total_ms()?;
        sleep(QUIET_WINDOW);
        if total_ms()? - before < QUIET_MS {
            return Ok(());
        }
        ensure!(
            began.elapsed() < QUIET_PATIENCE,
            "a daemon is still busy after {QUIET_PATIENCE:?} with nothing to do"
        );
    }
}

/// The CPU time of one write: creating a file of 10 MiB on tmpfs, filling it and removing it.
pub fn write_ms() -> Result<f64> {
    const SIZE: usize = 10 << 20;
    const TIMES: u32 = 5;
    let file = sandbox::folder("write").join("file");
    let bytes = vec![b'x'; SIZE];
    let before = read_ms(ClockId::CLOCK_THREAD_CPUTIME_ID)?;
    for _ in 0..TIMES {
        fs::write(&file, &bytes)?;
        fs::remove_file(&file)?;
    }
    let after = read_ms(ClockId::CLOCK_THREAD_CPUTIME_ID)?;
    Ok((after - before) / f64::from(TIMES))
}

fn read_ms(clock: ClockId) -> Result<f64> {
    Ok(Duration::from(clock.now()?).as_secs_f64() * 1e3)
}
