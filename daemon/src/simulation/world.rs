//! The site, and what each step does to it. It stands in for the engine and for the admin.

mod checks;
mod syncs;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use nsswarm_core::{SourceId, history};
use parking_lot::Mutex;
use tokio::runtime::{Builder, Runtime};

use super::Sabotage;
use super::directory::{self, Directory, SOURCES};
use super::disk::{Content, Disk, Room};
use super::host::{Daemon, Host, Site, id};
use super::oracle::{Oracle, Verdict};
use super::step::{Event, Step, Stop};
use crate::engine::Requests;
use crate::node::{AdminCommand, Live, View};

/// The heads come first, then one node that asks the directory itself, and then the bundle nodes.
pub(super) const HEADS: usize = 2;
pub(super) const HOSTS: usize = 5;

const DIRECT: &str = "[[source]]\nname = 'first'\nkind = 'ldap'\nservers = ['ldap://a']\nbase = 'o=x'\n\
                      [[source]]\nname = 'second'\nkind = 'ldap'\nservers = ['ldap://b']\nbase = 'o=x'\n\
                      [accounts]\nshadow = true\nssh_keys = true\n";
const PUBLISH: &str = "[publish]\ndirectory = '/folder'\nsigning_key_file = '/key'\n";
const FOLLOWER: &str = "[source]\nkind = 'bundle'\nurls = ['http://head/']\n\
                        public_key_files = ['/key.pub']\n[accounts]\nssh_keys = true\n";

struct Member {
    host: Host,
    daemon: Daemon,
    oracle: Oracle,
    /// How the daemon is to stop when its fuse blows.
    stop: Stop,
}

pub(super) struct World {
    site: Arc<Site>,
    /// By `SourceId`.
    directories: [Directory; SOURCES],
    members: Vec<Member>,
    /// A copy of each head's folder, from some time ago.
    copies: [Disk; HEADS],
    has_stepped_clock: bool,
    /// The users whom a head has ever unblocked.
    unblocked: BTreeSet<u8>,
    /// See `Oracle::check_pin`.
    snapshots: BTreeMap<String, String>,
    runtime: Runtime,
}

impl World {
    pub(super) fn new(seed: u64, sabotage: Sabotage) -> Self {
        let now = UNIX_EPOCH + Duration::from_secs(1_800_000_000);
        let site = Arc::new(Site {
            now: Mutex::new(now),
            has_positions: seed.is_multiple_of(2),
            lines: Mutex::default(),
        });
        let head = format!("{DIRECT}{PUBLISH}");
        let members = [&head, &head, DIRECT, FOLLOWER, FOLLOWER].map(|config| {
            let host = Host::new(config);
            if sabotage == Sabotage::UnsyncedCommits {
                host.store.content.lock().synced_rows = Some(Default::default());
            }
            Member {
                daemon: host.start(&site),
                host,
                oracle: Oracle::default(),
                stop: Stop::Kill,
            }
        });
        let mut world = Self {
            directories: std::array::from_fn(|id| {
                Directory::new(SourceId(id), site.has_positions, now)
            }),
            site,
            members: members.into(),
            copies: Default::default(),
            has_stepped_clock: false,
            unblocked: BTreeSet::new(),
            snapshots: BTreeMap::new(),
            runtime: Builder::new_current_thread().build().unwrap(),
        };
        (0..HEADS).for_each(|head| world.inspect(head));
        world
    }

    pub(super) fn take(&mut self, step: &Step) -> Verdict {
        self.wait(Duration::from_millis(10));
        let now = *self.site.now.lock();
        match *step {
            Step::Edit(source, edit) => self.directories[source.0].edit(edit, now),
            Step::Replicate(edits) => self.replicate(edits),
            Step::CopyFolder { head } => self.copies[head] = self.members[head].host.folder.copy(),
            Step::Wait { seconds } => self.wait(Duration::from_secs(seconds)),
            Step::On(index, ref event) => {
                let verdict = self.handle(index, event).and_then(|()| self.check(index));
                return verdict.map_err(|broken| format!("on host {index}, {broken}"));
            }
        }
        Ok(())
    }

    fn wait(&mut self, time: Duration) {
        *self.site.now.lock() += time;
        self.replicate(0);
    }

    fn replicate(&mut self, edits: usize) {
        for directory in &mut self.directories {
            directory.replicate(edits, *self.site.now.lock());
        }
    }

    fn handle(&mut self, index: usize, event: &Event) -> Verdict {
        let member = &mut self.members[index];
        let host = &mut member.host;
        match *event {
            Event::Send {
                source,
                wanted,
                server,
            } => self.send(index, source, wanted, server),
            Event::Deliver { which, is_lost } => self.deliver(index, which, is_lost),
            Event::Sync {
                source,
                wanted,
                server,
            } => self.sync(index, source, wanted, server),
            Event::Block(user) => {
                let is_obeyed = member.obey(AdminCommand::Block {
                    user: directory::name(user).into(),
                    reason: String::new(),
                });
                // The other head's unblock may be on its way, and be meant for this block too.
                if is_obeyed && !(index < HEADS && self.unblocked.contains(&user)) {
                    member.oracle.blocks.insert(user);
                }
            }
            Event::Unblock(user) => {
                member.oracle.blocks.remove(&user);
                member.obey(AdminCommand::Unblock(directory::name(user).into()));
                if index < HEADS {
                    self.unblocked.insert(user);
                    self.members[HEADS - 1 - index].oracle.blocks.remove(&user);
                }
            }
            Event::ReadPeer if index < HEADS => self.read_peer(index),
            Event::ReadPeer => {}
            Event::Pin { steps_back, logins } => {
                member.pin(steps_back, logins, &mut self.snapshots)
            }
            Event::Unpin => {
                member.oracle.pin = None;
                member.obey(AdminCommand::Unpin);
            }
            Event::Reload => {
                member.daemon.in_flight.clear();
                member
                    .daemon
                    .requests
                    .iter_mut()
                    .for_each(Requests::drop_pending);
                member.daemon.node.reload(Arc::clone(&host.config));
                self.inspect(index);
            }
            Event::Restart(stop) => return self.restart_unharmed(index, stop),
            Event::RestartAfter { writes, stop } => {
                host.fuse.set(Some(writes));
                member.stop = stop;
            }
            Event::StepClock { seconds } => {
                host.surroundings.lock().clock_error = seconds;
                self.has_stepped_clock = true;
            }
            Event::StoreHas(room) => host.store.content.lock().room = room,
            Event::RunIsFull(is_full) => host.surroundings.lock().is_run_full = is_full,
            Event::PublishedFolderHas(room) => host.folder.content.lock().room = room,
            Event::DamageStore(damage) => {
                host.store.lose_power();
                host.store.damage(damage);
                self.excuse(index);
                self.restart(index, Stop::PowerCut);
            }
            Event::DamagePublishedFolder(damage) => host.folder.damage(damage),
            Event::BackUp => host.backup = Some(host.store.copy()),
            Event::Rebuild { from_backup } => self.rebuild(index, from_backup),
        }
        let member = &mut self.members[index];
        member.daemon.node.tidy();
        if member.host.fuse.has_blown() {
            // What the daemon served before it died must outlast it.
            let view = member.daemon.node.view();
            if id(&view.served.edition) == id(&view.latest) {
                for (oracle, directory) in member.oracle.sources.iter_mut().zip(&self.directories) {
                    oracle.check_accounts(&view, directory)?;
                }
                member.oracle.has_unsaved_news |=
                    member.host.store.content.lock().room != Room::Plenty;
            }
            self.restart(index, self.members[index].stop);
        }
        Ok(())
    }

    /// The edits so far may be undone on this host, and if it is a head, on its nodes.
    fn excuse(&mut self, index: usize) {
        self.members[index].oracle.head_blocks.clear();
        for (other, member) in self.members.iter_mut().enumerate() {
            if other == index || (index < HEADS && other > HEADS) {
                for (oracle, directory) in member.oracle.sources.iter_mut().zip(&self.directories) {
                    oracle.excused = directory.latest();
                }
            }
        }
    }

    /// A kill between two steps changes nothing that is served, even if only the store has failed.
    fn restart_unharmed(&mut self, index: usize, stop: Stop) -> Verdict {
        let member = &self.members[index];
        let before = member.daemon.node.view();
        let is_run_full = member.host.surroundings.lock().is_run_full;
        let is_noted = stop == Stop::Kill && !is_run_full && member.is_published();
        let is_kept = before.store_failure.is_none() || is_noted;
        self.restart(index, stop);
        let after = self.members[index].daemon.node.view();
        // Under a pin, an edition that could not be stored is nowhere whole. Its grants may be lost.
        let snapshot = |view: &View| view.served.edition.as_ref().map(|it| it.snapshot.id);
        let is_only_stricter = before.store_failure.is_some()
            && before.state.pin.is_some()
            && snapshot(&before) == snapshot(&after)
            && after.served.admitted <= before.served.admitted;
        let is_same = (id(&before.served.edition) == id(&after.served.edition) || is_only_stricter)
            && before.state.all_blocks() == after.state.all_blocks();
        let is_settled =
            before.served.is_latest && after.served.is_latest && before.to_inspect.is_none();
        if is_kept && is_settled && !is_same {
            return Err("a restart changes what is served".into());
        }
        Ok(())
    }

    fn restart(&mut self, index: usize, stop: Stop) {
        if std::mem::take(&mut self.members[index].oracle.has_unsaved_news) {
            self.excuse(index);
        }
        let Member { host, daemon, .. } = &mut self.members[index];
        host.fuse.set(None);
        if stop == Stop::PowerCut {
            host.store.lose_power();
            host.folder.lose_power();
            let mut surroundings = host.surroundings.lock();
            surroundings.run = Live::default();
            surroundings.is_run_full = false;
        }
        *daemon = host.start(&self.site);
        self.inspect(index);
    }

    fn rebuild(&mut self, index: usize, from_backup: bool) {
        let member = &mut self.members[index];
        let mut content = match member.host.backup.as_ref().filter(|_| from_backup) {
            Some(backup) => backup.content.lock().clone(),
            None => Content::default(),
        };
        content.identity = member.host.store.content.lock().identity + 1;
        *member.host.store.content.lock() = content;
        // Only a head has a second copy of its blocks and its pin.
        if index >= HEADS {
            member.forget_commands();
        }
        self.excuse(index);
        self.restart(index, Stop::PowerCut);
    }
}

impl Member {
    /// Whether the command would exit 0.
    fn obey(&mut self, command: AdminCommand) -> bool {
        let is_obeyed = self.daemon.node.obey(&command).is_ok();
        is_obeyed && self.is_published() && !self.host.fuse.has_blown()
    }

    fn is_published(&self) -> bool {
        !matches!(self.host.surroundings.lock().published, Some(Err(_)))
    }

    fn pin(&mut self, steps_back: usize, logins: bool, snapshots: &mut BTreeMap<String, String>) {
        let entries = self.host.store.store().history().unwrap();
        let Some(newest) = entries.last() else {
            return;
        };
        if let Some(entry) = history::lineage(&entries, &newest.heading.id).get(steps_back) {
            let id = entry.heading.id.clone();
            let prefix = id.to_string();
            snapshots.insert(prefix.clone(), entry.heading.snapshot_id.clone());
            let is_confirmed = self.obey(AdminCommand::Pin { prefix, logins });
            self.oracle.pin = Some(id).filter(|_| is_confirmed);
        }
    }

    fn forget_commands(&mut self) {
        self.oracle.blocks.clear();
        self.oracle.pin = None;
    }
}
