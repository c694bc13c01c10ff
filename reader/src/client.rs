//! One request to the daemon, over a connection of its own, under one deadline.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use nsswarm_proto::message::{self, MAX_FRAME_START, Reply, Request};
use nsswarm_proto::paths::{LIVE_FOLDER, SOCKET};

use crate::Error::Unavailable;
use crate::heap::Heap;
use crate::sys::{self, Fd};
use crate::{Result, trust};

/// A daemon that let a deadline pass is frozen, and costs a process that wait once. After that it
/// gets a short wait now and then, until it answers. The mark lapses in case a busy machine never
/// manages the short wait.
const PROBE_EVERY_MS: u64 = 200;
const PROBE_WAIT_MS: u64 = 15;
const SILENCE_LAPSES_MS: u64 = 60_000;
/// A call that ends this long after its deadline was not running, as in a suspended job, and says
/// nothing of the daemon.
const SUSPENDED_MS: u64 = 250;
/// A large reply extends the deadline at this rate.
const BYTES_PER_MS: usize = 2000;

/// 0 while the daemon answers.
static SILENT_SINCE: AtomicU64 = AtomicU64::new(0);
static PROBED_AT: AtomicU64 = AtomicU64::new(0);

/// The final reply and its data. If the daemon says that it is fetching and then runs out of time,
/// the last reply is `Fetching`.
#[inline(never)]
pub fn ask(request: Request, wait_ms: u32) -> Result<(Reply, Heap)> {
    let started = sys::now();
    let silent_since = SILENT_SINCE.load(Relaxed);
    let probing = silent_since != 0 && started.wrapping_sub(silent_since) < SILENCE_LAPSES_MS;
    if probing && started.wrapping_sub(PROBED_AT.load(Relaxed)) < PROBE_EVERY_MS {
        return Err(Unavailable);
    }
    let attempt = |started: u64| {
        let full_deadline = started + u64::from(wait_ms);
        let deadline = if probing {
            full_deadline.min(started + PROBE_WAIT_MS)
        } else {
            full_deadline
        };
        let mut call = Call {
            socket: Fd::socket()?,
            deadline,
            timed_out: false,
        };
        Some((
            call.send(request)
                .and_then(|()| call.receive_reply(started, full_deadline)),
            call,
        ))
    };
    let (mut result, mut call) = attempt(started).ok_or(Unavailable)?;
    if result.is_err() && sys::now() > call.deadline + SUSPENDED_MS {
        (result, call) = attempt(sys::now()).ok_or(Unavailable)?;
    }
    if result.is_ok() {
        SILENT_SINCE.store(0, Relaxed);
    } else if call.timed_out {
        SILENT_SINCE.store(if probing { silent_since } else { started }, Relaxed);
        PROBED_AT.store(sys::now(), Relaxed);
    }
    result
}

struct Call {
    socket: Fd,
    deadline: u64,
    timed_out: bool,
}

impl Call {
    fn time_left(&mut self) -> Result<u64> {
        let left = self.deadline.saturating_sub(sys::now());
        self.timed_out = left == 0;
        if self.timed_out {
            Err(Unavailable)
        } else {
            Ok(left)
        }
    }

    fn send(&mut self, request: Request) -> Result<()> {
        let mut buffer = [0; MAX_FRAME_START];
        let frame = message::encode(request, 0, &mut buffer).ok_or(Unavailable)?;
        loop {
            let left = self.time_left()?;
            self.socket
                .limit(libc::SO_SNDTIMEO, left)
                .ok_or(Unavailable)?;
            match self.socket.connect(SOCKET) {
                Ok(()) => break,
                // EAGAIN is a listen queue that stayed full.
                Err(libc::EAGAIN | libc::EINTR) => {}
                Err(_) => return Err(Unavailable),
            }
        }
        // A fresh socket takes so short a frame whole. The peer is checked while it works on the
        // answer.
        if self.socket.send(frame) == Ok(frame.len()) && self.peer_is_trusted() {
            Ok(())
        } else {
            Err(Unavailable)
        }
    }

    fn peer_is_trusted(&self) -> bool {
        self.socket
            .peer_uid()
            .is_some_and(|peer| trust::is_daemon(peer, LIVE_FOLDER))
    }

    fn receive_reply(&mut self, started: u64, full_deadline: u64) -> Result<(Reply, Heap)> {
        let mut buffer = [0; 1024];
        let (mut start, mut end) = (0, 0);
        let mut fetching = None;
        loop {
            let received = buffer.get(start..end).ok_or(Unavailable)?;
            let Some(frame) = message::decode::<Reply>(received)? else {
                match (
                    self.receive(buffer.get_mut(end..).ok_or(Unavailable)?),
                    fetching,
                ) {
                    (Ok(count), _) => end += count,
                    (Err(_), Some(reply)) if self.timed_out => {
                        return Ok((reply, Heap::zeroed(0)?));
                    }
                    (Err(error), _) => return Err(error),
                }
                continue;
            };
            if let (Reply::Fetching { wait_ms }, None) = (frame.message, fetching) {
                self.deadline = started + u64::from(wait_ms.min(30_000));
                fetching = Some(frame.message);
                start += frame.data_start;
                continue;
            }
            self.deadline =
                self.deadline.max(full_deadline) + (frame.data_size / BYTES_PER_MS) as u64;
            let mut data = Heap::zeroed(frame.data_size)?;
            let early = received.get(frame.data_start..).ok_or(Unavailable)?;
            data.rest()
                .get_mut(..early.len())
                .ok_or(Unavailable)?
                .copy_from_slice(early);
            let mut filled = early.len();
            while let Some(missing @ [_, ..]) = data.rest().get_mut(filled..) {
                filled += self.receive(missing)?;
            }
            return Ok((frame.message, data));
        }
    }

    /// At least one byte. What has arrived is taken even after the deadline, which a suspended job
    /// may have slept through.
    fn receive(&mut self, buffer: &mut [u8]) -> Result<usize> {
        loop {
            let left = self.time_left();
            let may_wait = left
                .ok()
                .and_then(|left| self.socket.limit(libc::SO_RCVTIMEO, left))
                .is_some();
            match self.socket.receive(buffer, may_wait) {
                Ok(count @ 1..) => return Ok(count),
                Err(libc::EAGAIN | libc::EINTR) => left?,
                _ => return Err(Unavailable),
            };
        }
    }
}
