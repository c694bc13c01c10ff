//! The commands' side of the socket.

use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, bail};
use nix::sys::socket::{AddressFamily, SockFlag, SockType, UnixAddr, connect, socket};
use nsswarm_core::{Edition, Payload, Report, Sidecar, Sidecars, paths};
use nsswarm_host::{files, lock};
use nsswarm_proto::message::{self, MAX_FRAME_START, Reply, Request};

const PATIENCE: Duration = Duration::from_secs(3);

/// The final reply and its data. `patience` bounds each step.
pub fn ask(request: Request, patience: Duration) -> anyhow::Result<(Reply, Vec<u8>)> {
    let mut buffer = [0; MAX_FRAME_START];
    let frame = message::encode(request, 0, &mut buffer)
        .context("the name is longer than any account's")?;
    let path = paths::socket().display();
    let mut stream = open(paths::socket(), patience).with_context(|| {
        format!("no daemon is running (start it with `systemctl start nsswarm`): cannot connect to {path}")
    })?;
    let (reply, data) = exchange(&mut stream, frame).with_context(|| {
        format!("the daemon does not answer on {path} (see whether it is frozen)")
    })?;
    if reply == Reply::Failed {
        bail!("{}", String::from_utf8_lossy(&data));
    }
    Ok((reply, data))
}

/// Connects to a Unix socket. `patience` bounds that, and each later read and write.
pub(crate) fn open(path: &Path, patience: Duration) -> anyhow::Result<UnixStream> {
    let flags = SockFlag::SOCK_CLOEXEC;
    let stream = UnixStream::from(socket(AddressFamily::Unix, SockType::Stream, flags, None)?);
    // The timeout must be set first, or a full listen queue would hold the connect for ever.
    stream.set_write_timeout(Some(patience.min(PATIENCE)))?;
    stream.set_read_timeout(Some(patience))?;
    connect(stream.as_raw_fd(), &UnixAddr::new(path)?).map_err(io::Error::from)?;
    Ok(stream)
}

fn exchange(stream: &mut UnixStream, frame: &[u8]) -> anyhow::Result<(Reply, Vec<u8>)> {
    stream.write_all(frame)?;
    let mut start = Vec::new();
    loop {
        let mut byte = [0];
        stream.read_exact(&mut byte)?;
        start.extend(byte);
        match message::decode::<Reply>(&start)? {
            None => {}
            Some(frame) if matches!(frame.message, Reply::Fetching { .. }) => start.clear(),
            Some(frame) => {
                let mut data = vec![0; frame.data_size];
                stream.read_exact(&mut data)?;
                return Ok((frame.message, data));
            }
        }
    }
}

pub fn report() -> anyhow::Result<Report> {
    report_within(PATIENCE)
}

/// As `report`, but it waits for a daemon that is starting. Lookups are answered, and
/// `nsswarm wait` ends, before the socket is there.
pub fn report_once_started() -> anyhow::Result<Report> {
    /// How long a daemon that was just launched may take to get its lock, and then to listen.
    const TO_LOCK: Duration = Duration::from_millis(1500);
    const TO_LISTEN: Duration = Duration::from_secs(30);
    let began = Instant::now();
    loop {
        let result = report();
        let Err(error) = &result else { return result };
        let kind = error.root_cause().downcast_ref().map(io::Error::kind);
        let is_absent =
            kind == Some(ErrorKind::NotFound) || kind == Some(ErrorKind::ConnectionRefused);
        let waited = began.elapsed();
        if !is_absent || waited > TO_LISTEN || (waited > TO_LOCK && !lock::is_held()) {
            return result;
        }
        std::thread::sleep(Duration::from_millis(20));
    }
}

pub fn report_within(patience: Duration) -> anyhow::Result<Report> {
    let (_, json) = ask(Request::Status, patience)?;
    let report: Report =
        serde_json::from_slice(&json).context("the daemon's report cannot be read")?;
    Ok(report.as_of(SystemTime::now()))
}

/// The data that lookups are answered from: the live file's, else the daemon's.
pub fn snapshot() -> anyhow::Result<Payload> {
    if let Ok(Some(payload)) = files::read(paths::live_snapshot()) {
        return Ok(payload);
    }
    match ask(Request::Snapshot, PATIENCE)? {
        (Reply::Done, payload) => Ok(Payload::new(payload)?),
        _ => bail!("the daemon has no data yet; `nsswarm status` says why"),
    }
}

/// That data with the sidecars that the caller may read. Only root can tell from it who may log in.
pub fn edition() -> anyhow::Result<Edition> {
    let mut sidecars = Sidecars::new();
    for sidecar in Sidecar::SHARED {
        if let Ok(Some(payload)) = files::read(&paths::live_sidecar(sidecar)) {
            sidecars.insert(sidecar, Arc::new(payload));
        }
    }
    Ok(Edition::new(Arc::new(snapshot()?), sidecars))
}
