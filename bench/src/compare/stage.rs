//! Starts the contenders side by side. Each has a node of the sandbox to itself, with its own
//! nsswitch.conf and its own place for nscd's socket, so that their rounds can take turns.

use std::cell::Cell;
use std::collections::HashMap;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use clap::ValueEnum;
use nsswarm_lab::{
    Daemon, Host, Process, Site, Slapd, Ypserv, command, compile_c, peers, product, until,
};

use super::overlay::{self, EditedDirectory};
use super::plan::Contender;
use super::questions::ECHO_SOCKET;
use crate::probe::{self, Job};

/// Long enough to fill sssd's cache with a wide working set.
pub const PATIENCE: Duration = Duration::from_mins(30);

pub const NSCD_ROUTE_MAPS: [&str; 2] = ["/run/nscd/nsswarm/passwd", "/run/nscd/nsswarm/group"];

/// Where the contenders get their accounts.
#[derive(Clone, Copy)]
pub enum Directory<'a> {
    Ldap(&'a Slapd),
    /// Our daemons have this `[source]` table, and nscd fills its cache through libnss-cache.
    Files(&'a str),
}

/// The contenders run until this is dropped.
pub struct Stage {
    seats: HashMap<Contender, Seat>,
    /// The directory of [`Contender::OverlayFull`].
    edited: Option<EditedDirectory>,
    _helpers: Vec<Process>,
}

struct Seat {
    host: Host,
    /// What its nsswitch.conf names now.
    services: Cell<&'static str>,
    server: Server,
}

enum Server {
    None,
    Ours(Daemon),
    Peer(Process),
}

impl Stage {
    pub fn set(contenders: &[Contender], site: &Site, directory: Directory) -> Result<Self> {
        let has = |wanted| {
            contenders
                .iter()
                .any(|contender| contender.base() == wanted)
        };
        // A node sees only what is in /etc and /run when it is made.
        let mut helpers = Vec::new();
        if has(Contender::Floor) {
            let flags = ["-shared", "-fPIC", "-Wl,-soname,libnss_floor.so.2"];
            product::install_module(
                "floor",
                &compile_c("floor.so", include_str!("floor.c"), &flags),
            );
        }
        product::index_libraries();
        if has(Contender::Cache) || matches!(directory, Directory::Files(_)) {
            peers::nsscache(site);
        }
        if has(Contender::Nis) {
            helpers.push(peers::ypbind());
        }
        if let Directory::Ldap(slapd) = directory
            && (has(Contender::Nslcd) || has(Contender::Nscd))
        {
            helpers.push(peers::nslcd(&peers::nslcd_config(&slapd.uri())));
        }
        let mut seats = HashMap::new();
        let mut edited = None;
        for &contender in Contender::value_variants()
            .iter()
            .filter(|&&contender| has(contender))
        {
            let seat = if contender == Contender::OverlayFull {
                Seat::with_full_overlay(edited.insert(EditedDirectory::start(site)))?
            } else {
                Seat::take(contender, directory)?
            };
            seats.insert(contender, seat);
        }
        Ok(Self {
            seats,
            edited,
            _helpers: helpers,
        })
    }

    /// The accounts that [`Contender::OverlayFull`] serves, if it runs.
    pub fn edited_site(&self) -> Option<&Site> {
        self.edited.as_ref().map(|directory| &directory.site)
    }

    /// Fails if [`Contender::OverlayFull`] has folded its overlay since it was filled.
    pub fn ensure_overlay_is_full(&self) -> Result<()> {
        match self.seats.get(&Contender::OverlayFull) {
            Some(seat) => overlay::ensure_full(&seat.host),
            None => Ok(()),
        }
    }

    /// Has a new process do `job` with this contender's nsswitch.conf.
    pub fn ask<J: Job>(&self, contender: Contender, job: J) -> Result<J::Outcome> {
        probe::run(self.probe(contender)?, job, PATIENCE)
            .with_context(|| contender.label().replace('`', ""))
    }

    pub fn probe(&self, contender: Contender) -> Result<Command> {
        let seat = &self.seats[&contender.base()];
        if seat.services.replace(contender.services()) != contender.services() {
            seat.host.nsswitch(contender.services());
        }
        Ok(seat.host.command(probe::this_program()?))
    }

    pub fn daemon(&self, contender: Contender) -> Option<&Daemon> {
        match &self.seats[&contender].server {
            Server::Ours(daemon) => Some(daemon),
            _ => None,
        }
    }

    pub fn pid(&self, contender: Contender) -> Option<u32> {
        match &self.seats[&contender].server {
            Server::None => None,
            Server::Ours(daemon) => Some(daemon.pid()),
            Server::Peer(process) => Some(process.pid()),
        }
    }
}

impl Drop for Stage {
    fn drop(&mut self) {
        // Only then does sssd end its children, which would disturb what is measured next.
        if let Some(Seat {
            server: Server::Peer(sssd),
            host,
            ..
        }) = self.seats.get_mut(&Contender::Sssd)
        {
            host.nsswitch("files");
            sssd.terminate();
        }
    }
}

impl Seat {
    fn with_full_overlay(directory: &mut EditedDirectory) -> Result<Self> {
        let services = Contender::OverlayFull.services();
        let host = Host::node("OverlayFull");
        host.nsswitch(services);
        let daemon = directory.fill_overlay_on(&host)?;
        Ok(Self {
            host,
            services: Cell::new(services),
            server: Server::Ours(daemon),
        })
    }

    fn take(contender: Contender, directory: Directory) -> Result<Self> {
        // On a node, sssd's client would reach its files through symbolic links, and pay for that.
        let (name, source) = match directory {
            Directory::Ldap(slapd) => (format!("{contender:?}"), slapd.source()),
            Directory::Files(source) => (format!("{contender:?}-files"), source.to_owned()),
        };
        let host = if contender == Contender::Sssd {
            Host::local()
        } else {
            Host::node(&name)
        };
        // sssd does not start unless it can look up root.
        let services = if contender == Contender::Sssd {
            Contender::FilesSssd
        } else {
            contender
        }
        .services();
        match (contender, directory) {
            (Contender::Nscd, Directory::Files(_)) => host.nsswitch("files cache"),
            _ => host.nsswitch(services),
        }
        let ours = |serve| Server::Ours(Daemon::start_on(&host, &config(&source, serve)));
        let server = match contender {
            Contender::Mapped => ours(""),
            Contender::Socket => ours("mapped = false"),
            Contender::NscdRoute => ours("nscd = true"),
            Contender::NscdRouteHuge => {
                // The packaged service mounts this in the same way.
                host.sh("mkdir -p /run/nscd/nsswarm; mount -t tmpfs -o huge=advise,mode=700 nsswarm /run/nscd/nsswarm");
                ours("nscd = true")
            }
            Contender::Sssd => {
                let Directory::Ldap(slapd) = directory else {
                    bail!("sssd needs an LDAP server")
                };
                Server::Peer(peers::sssd(&sssd_config(slapd)))
            }
            Contender::Nscd => {
                host.write("/etc/nscd.conf", peers::nscd_config());
                host.sh("mkdir -p /run/nscd");
                Server::Peer(Process::spawn("nscd", host.command("nscd").arg("-F")))
            }
            Contender::Echo => {
                let mut echo = Process::spawn(
                    "echo",
                    command(probe::this_program()?).args(["echo", ECHO_SOCKET]),
                );
                echo.until_ready(|| UnixStream::connect(ECHO_SOCKET).is_ok());
                Server::Peer(echo)
            }
            _ => Server::None,
        };
        if contender == Contender::Nscd || contender.is_nscd_route() {
            let socket = host.path("/run/nscd/socket");
            until(&format!("{} listens", contender.label()), || {
                UnixStream::connect(&socket).is_ok()
            });
        }
        if contender.is_nscd_route() {
            until_maps_are_live(&host);
        }
        Ok(Self {
            host,
            services: Cell::new(services),
            server,
        })
    }
}

/// The maps follow the socket. Libc uses one while the third word of its header is even.
pub fn until_maps_are_live(host: &Host) {
    let is_live = |map| {
        let mut word = [0; 4];
        let read = File::open(host.path(map)).and_then(|file| file.read_exact_at(&mut word, 8));
        read.is_ok() && u32::from_ne_bytes(word).is_multiple_of(2)
    };
    until("the nscd route has its maps", || {
        NSCD_ROUTE_MAPS.into_iter().all(is_live)
    });
}

/// The defaults, but that no check for changes falls into a run, and that the nodes do not compete
/// for one port.
pub fn config(source: &str, serve: &str) -> String {
    let port = std::net::TcpListener::bind("127.0.0.1:0")
        .and_then(|free| free.local_addr())
        .expect("a free port");
    format!(
        "{source}[refresh]\ninterval = \"24h\"\nfull_interval = \"48h\"\nstale_after = \"96h\"\n\
         [serve]\n{serve}\n[metrics]\nlisten = \"{port}\"\n"
    )
}

/// Nothing that sssd has learned expires within a run.
fn sssd_config(slapd: &Slapd) -> String {
    peers::sssd_config(&slapd.uri()).replace(
        "[nss]\n",
        "[nss]\nmemcache_timeout = 3600\nentry_negative_timeout = 600\n",
    )
}

/// The directory's servers.
pub struct Servers {
    pub slapd: Slapd,
    pub ypserv: Option<Ypserv>,
}
