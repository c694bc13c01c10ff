//! A head that watches a slapd of its own, and one node that follows the head by the long poll.
//! Both have the default settings, but for HBAC.

use std::fs;
use std::path::PathBuf;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nsswarm::bundle::keys::TrustedKeys;
use nsswarm::bundle::manifest::Manifest;
use nsswarm_lab::{
    Client, Daemon, Host, Site, Slapd, SlapdOptions, compile_c, sandbox, sh, until_within,
};

use super::freeipa;
use super::newcomer::Newcomer;
use crate::live::head::{NO_METRICS, PATIENCE};
use crate::live_files::snapshot_id;

/// Each pair adds its number to these.
const FIRST_LDAP_PORT: u16 = 3890;
const FIRST_SECOND_LDAP_PORT: u16 = 3990;
const FIRST_HEAD_PORT: u16 = 19300;
/// How often a lookup is repeated while a change is on its way.
const POLL: Duration = Duration::from_millis(10);

/// How a change gets from the head to the node.
#[derive(Clone, Copy, PartialEq)]
pub enum Delivery {
    /// By the long poll, which the head answers once a second at most.
    LongPoll,
    /// The node is made to poll as soon as the head has published the change.
    Prompted,
}

impl Delivery {
    /// The least time between two steps of a change. A change that followed another sooner would
    /// be gathered into fewer steps than one that comes alone, and so cost less.
    fn spacing(self) -> Duration {
        match self {
            // The head's spacing of answers to the long poll, with a margin.
            Self::LongPoll => Duration::from_millis(1100),
            // The head's spacing of incremental syncs, with a margin.
            Self::Prompted => Duration::from_millis(110),
        }
    }
}

/// What the head reads.
#[derive(Clone, Copy, PartialEq)]
pub enum Sources {
    One,
    /// FreeIPA's tree with its HBAC rules, and a second directory.
    FreeIpaAndAnother,
}

pub struct Pair {
    pub head: Server,
    pub node: Server,
    sources: Sources,
    /// The changes are made in the first.
    slapds: Vec<Slapd>,
    manifest: PathBuf,
    keys: TrustedKeys,
    /// When the last change no longer holds the next one back.
    rested_at: Instant,
}

/// A daemon on a host of its own, with a process there that makes lookups through glibc.
pub struct Server {
    pub daemon: Daemon,
    client: Client,
}

impl Pair {
    /// Each pair of a run needs a `number` of its own.
    pub fn start(number: u16, site: &Site, sources: Sources) -> Result<Self> {
        let options = SlapdOptions {
            port: FIRST_LDAP_PORT + number,
            syncprov: true,
            logged: false,
            ..SlapdOptions::default()
        };
        let (slapds, tables, access) = match sources {
            Sources::One => {
                let slapd = Slapd::start_with(&site.ldif(), options);
                let table = slapd.source();
                (vec![slapd], table, "")
            }
            Sources::FreeIpaAndAnother => {
                let (slapds, tables) =
                    freeipa::start(site, options, FIRST_SECOND_LDAP_PORT + number);
                (slapds, tables, freeipa::ACCESS)
            }
        };

        let home = sandbox::folder(&format!("pair-{number}"));
        let folder = home.join("accounts");
        let key = home.join("fleet.key");
        let public_key = home.join("fleet.key.pub");
        let address = format!("127.0.0.1:{}", FIRST_HEAD_PORT + number);
        sh(&format!("nsswarm keygen --out {}", key.display()));

        let head_config = format!(
            "{tables}{access}[publish]\ndirectory = {folder:?}\nsigning_key_file = {key:?}\nlisten = {address:?}\n"
        );
        let head = Server::start(&format!("head-{number}"), &head_config);
        let node_config = format!(
            "[source]\nkind = \"bundle\"\nurls = [\"http://{address}/\"]\n\
             public_key_files = [{public_key:?}]\n{access}"
        );
        let node = Server::start(&format!("node-{number}"), &node_config);
        Ok(Self {
            head,
            node,
            sources,
            slapds,
            manifest: folder.join("manifest"),
            keys: TrustedKeys::load(&[public_key])?,
            rested_at: Instant::now(),
        })
    }

    /// Makes one change in the directory, and returns when the node serves all of it. So no two
    /// changes share an edition.
    pub fn add(&mut self, newcomer: &Newcomer, delivery: Delivery) -> Result<()> {
        sleep(self.rested_at.saturating_duration_since(Instant::now()));
        self.slapds[0].apply(match self.sources {
            Sources::One => newcomer.ldif(),
            Sources::FreeIpaAndAnother => newcomer.freeipa_ldif(),
        });
        let made = Instant::now();
        self.deliver(newcomer, delivery, made).with_context(|| {
            let [head, node] = [&self.head, &self.node].map(Server::status);
            format!("a change has not arrived\nThe head says:\n{head}\nThe node says:\n{node}")
        })?;
        // The new user causes one step at once. The memberships cause another, a spacing later.
        let second_step = Instant::now().max(made + delivery.spacing());
        self.rested_at = second_step + delivery.spacing();
        Ok(())
    }

    fn deliver(&mut self, newcomer: &Newcomer, delivery: Delivery, made: Instant) -> Result<()> {
        while !self.head.serves(newcomer)? {
            pause(made)?;
        }
        let mut must_prompt = delivery == Delivery::Prompted;
        while !self.node.serves(newcomer)? {
            if must_prompt && self.head_has_published()? {
                // Root's lookup of an unknown name always makes a node poll.
                self.node.client.ask("pwnam no-such-user");
                must_prompt = false;
            } else {
                pause(made)?;
            }
        }
        Ok(())
    }

    /// Whether the manifest names the snapshot that the head serves.
    fn head_has_published(&self) -> Result<bool> {
        let manifest = Manifest::verify(&fs::read(&self.manifest)?, &self.keys)?;
        let published = manifest.payload()?.id;
        Ok(snapshot_id(&self.head.daemon.host).is_some_and(|id| published == id))
    }
}

fn pause(began: Instant) -> Result<()> {
    ensure!(began.elapsed() < PATIENCE, "it took over {PATIENCE:?}");
    sleep(POLL);
    Ok(())
}

impl Server {
    fn start(name: &str, config: &str) -> Self {
        let host = Host::node(name);
        host.nsswitch("files warm");
        let mut daemon = Daemon::spawn_on(&host, &format!("{config}{NO_METRICS}"));
        until_within(Duration::from_mins(10), "a daemon has data", || {
            snapshot_id(&host).is_some() || !daemon.is_running()
        });
        daemon.until_serving();
        let program = compile_c("ask", include_str!("../../../tests/clients/ask.c"), &[]);
        let client = Client::spawn(&mut host.command(program));
        Self { daemon, client }
    }

    /// Whether lookups give the user with all their groups. The groups are asked for first: they
    /// exist already, while a lookup of a missing user would make the daemon ask its source.
    fn serves(&mut self, newcomer: &Newcomer) -> Result<bool> {
        let user = &newcomer.user;
        for group in &newcomer.groups {
            let line = self.client.ask(&format!("grgid {}", group.gid));
            if !line.split([':', ',']).any(|member| member == user.name) {
                return Ok(false);
            }
        }
        let line = self.client.ask(&format!("pwnam {}", user.name));
        ensure!(line == user.line(), "wrong answer: {} is {line}", user.name);
        let request = format!("grouplist {} {}", user.gid, user.name);
        let gids = self.client.ask(&request);
        let expected: Vec<_> = newcomer.gids().iter().map(u32::to_string).collect();
        ensure!(
            gids == expected.join(" "),
            "wrong answer: {} has the groups {gids}",
            user.name
        );
        Ok(true)
    }

    fn status(&self) -> String {
        self.daemon.nsswarm(&["status"]).text()
    }
}
