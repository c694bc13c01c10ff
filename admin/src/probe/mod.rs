//! A *probe* is a child process that makes lookups and tries logins for us.
//!
//! It can be given other files than the host has, and so answer as the node did before `enable`, or
//! as it will afterwards. It can also be killed when the old tool hangs.

pub mod child;

use std::collections::BTreeSet;
use std::io::{BufReader, ErrorKind, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use bincode::config::standard;
use bincode::error::DecodeError;
use bincode::{Decode, Encode};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use nsswarm_host::libpam::AccountResult;
use nsswarm_host::mount_namespace::Replacements;
use nsswarm_host::nss::{Record, Triple};
use nsswarm_proto::Key;

/// nscd would answer in the place of the services.
const NSCD_FOLDER: &str = "/var/run/nscd";
/// A refusal that a probe logged would pass for a failed login.
const SYSLOG: &str = "/dev/log";

/// Whom a probe asks. It is the first message that the child gets.
#[derive(Encode, Decode)]
enum Subject {
    /// The NSS module of this service.
    Module(String),
    /// glibc and libpam, on a node that has these files.
    Node(Replacements),
}

/// Each reply is a `Result` with a message as its error. A family is as in `Record::FAMILY`.
#[derive(Encode, Decode)]
enum Request {
    ByName {
        family: String,
        name: Vec<u8>,
    },
    ById {
        family: String,
        id: u32,
    },
    List {
        family: String,
    },
    GroupsOf(Vec<u8>),
    Netgroup(Vec<u8>),
    Account {
        service: String,
        user: Vec<u8>,
    },
    Run {
        words: Vec<Vec<u8>>,
        user: Option<String>,
    },
}

/// The error of a probe whose deadline has passed.
#[derive(Debug)]
pub(crate) struct OutOfTime;

impl std::fmt::Display for OutOfTime {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str("the answer did not come in time")
    }
}

impl std::error::Error for OutOfTime {}

pub(crate) struct Probe {
    child: Child,
    stream: BufReader<UnixStream>,
    deadline: Option<Instant>,
    is_of_node: bool,
}

impl Probe {
    /// Asks one NSS module, whatever nsswitch.conf says.
    pub(crate) fn of_module(service: &str, deadline: Option<Instant>) -> Result<Self> {
        Self::start(Subject::Module(service.to_owned()), deadline)
    }

    /// Asks as any program would, if the node had these files. This needs root.
    pub(crate) fn of_node(mut files: Replacements, deadline: Option<Instant>) -> Result<Self> {
        if Path::new(NSCD_FOLDER).exists() {
            files.folders.entry(NSCD_FOLDER.into()).or_default();
        }
        if Path::new(SYSLOG).exists() {
            files.files.entry(SYSLOG.into()).or_default();
        }
        Self::start(Subject::Node(files), deadline)
    }

    fn start(subject: Subject, deadline: Option<Instant>) -> Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        let child = Command::new("/proc/self/exe")
            .arg0("nsswarm")
            .arg("probe")
            .env("SSS_NSS_USE_MEMCACHE", "NO")
            // automount may dump core, and cannot do so there.
            .current_dir("/proc")
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()
            .context("cannot start a second process; see that /proc is mounted")?;
        let mut probe = Self {
            child,
            stream: BufReader::new(ours),
            deadline,
            is_of_node: matches!(subject, Subject::Node(_)),
        };
        probe.ask::<()>(subject)?;
        Ok(probe)
    }

    pub(crate) fn is_of_node(&self) -> bool {
        self.is_of_node
    }

    pub(crate) fn get<R: Record>(&mut self, key: Key) -> Result<Option<R>> {
        let family = R::FAMILY.to_owned();
        self.ask(match key {
            Key::Name(name) => Request::ByName {
                family,
                name: name.into(),
            },
            Key::Id(id) => Request::ById { family, id },
        })
    }

    /// All records. There are none if the service does not enumerate.
    pub(crate) fn list<R: Record>(&mut self) -> Result<Vec<R>> {
        let family = R::FAMILY.to_owned();
        self.ask(Request::List { family })
    }

    /// The gids that initgroups adds. `None` from a module that has no initgroups.
    pub(crate) fn groups_of(&mut self, user: &[u8]) -> Result<Option<BTreeSet<u32>>> {
        self.ask(Request::GroupsOf(user.into()))
    }

    pub(crate) fn netgroup(&mut self, name: &[u8]) -> Result<Option<BTreeSet<Triple>>> {
        self.ask(Request::Netgroup(name.into()))
    }

    /// Runs the account phase of a PAM service.
    pub(crate) fn account(&mut self, service: &str, user: &[u8]) -> Result<AccountResult> {
        let (service, user) = (service.to_owned(), user.to_vec());
        self.ask(Request::Account { service, user })
    }

    /// What a program prints, when it is run as `user`. `None` if it fails.
    pub(crate) fn run(
        &mut self,
        words: Vec<Vec<u8>>,
        user: Option<String>,
    ) -> Result<Option<Vec<u8>>> {
        self.ask(Request::Run { words, user })
    }

    /// `None` if there is no deadline.
    pub(crate) fn time_left(&self) -> Result<Option<Duration>, OutOfTime> {
        match self
            .deadline
            .map(|deadline| deadline.saturating_duration_since(Instant::now()))
        {
            Some(Duration::ZERO) => Err(OutOfTime),
            time_left => Ok(time_left),
        }
    }

    fn ask<T: Decode<()>>(&mut self, request: impl Encode) -> Result<T> {
        const LOST: &str = "the process that asks has ended, as when an NSS or PAM module crashes";
        let time_left = self.time_left()?;
        let stream = self.stream.get_mut();
        stream.set_read_timeout(time_left)?;
        let request = bincode::encode_to_vec(request, standard())?;
        stream.write_all(&request).context(LOST)?;
        match bincode::decode_from_std_read::<Result<T, String>, _, _>(&mut self.stream, standard())
        {
            Ok(reply) => reply.map_err(anyhow::Error::msg),
            Err(DecodeError::Io { inner, .. }) if inner.kind() == ErrorKind::WouldBlock => {
                // The late reply must not be taken for that of the next request.
                self.deadline = Some(Instant::now());
                Err(OutOfTime.into())
            }
            Err(_) => Err(anyhow!(LOST)),
        }
    }
}

impl Drop for Probe {
    fn drop(&mut self) {
        let _ = killpg(Pid::from_raw(self.child.id() as i32), Signal::SIGKILL);
        let _ = self.child.wait();
    }
}
