//! The requests and responses between the hosts, their servers and their heads.

use nsswarm_core::{AccountKey, Failure, Role, SourceId, SyncKind, Update};

use super::{HEADS, Member, World};
use crate::bundle::Held;
use crate::node::News;
use crate::simulation::host;
use crate::simulation::step::Wanted;

impl World {
    pub(super) fn send(&mut self, index: usize, id: SourceId, wanted: Wanted, server: usize) {
        // A bundle node has only its mirrors.
        let id = if index > HEADS { SourceId::FIRST } else { id };
        let directory = &self.directories[id.0];
        let daemon = &mut self.members[index].daemon;
        let view = daemon.node.view();
        let source = view.source(id);
        let kind = match wanted {
            Wanted::Miss(user) => SyncKind::Lookup(AccountKey::User(directory.name(user).into())),
            Wanted::Changes if source.can_update && !source.needs_full_sync => {
                SyncKind::Incremental
            }
            Wanted::Changes | Wanted::All | Wanted::AllByForce => SyncKind::Full,
        };
        let is_allowed = match &kind {
            SyncKind::Lookup(key) => {
                source.can_update && !view.latest.as_ref().is_some_and(|it| it.snapshot.has(key))
            }
            SyncKind::Full | SyncKind::Incremental => !daemon.requests[id.0].is_syncing(),
        };
        if !is_allowed {
            return;
        }
        let is_forced = matches!(wanted, Wanted::AllByForce);
        let request = daemon.requests[id.0].open(kind, is_forced, Vec::new(), daemon.clock.now());
        let config = &self.members[index].host.config;
        let result = if config.role() == Role::Node {
            let head = server % HEADS;
            let folder = if server < HEADS {
                &self.members[head].host.folder
            } else {
                &self.copies[head]
            };
            let mirror = host::mirror(folder, config);
            let held = Held::for_request(&request, &view);
            let offer = self.runtime.block_on(mirror.sync(&request.kind, &held));
            offer.map(|offer| News::Bundle(Box::new(offer)))
        } else {
            let cookie = &source.stored.progress.sync_cookie;
            directory
                .respond(server >= 2, &request, cookie)
                .map(News::Entries)
        };
        self.members[index]
            .daemon
            .in_flight
            .push((id, request, result));
    }

    pub(super) fn deliver(&mut self, index: usize, which: usize, is_lost: bool) {
        let daemon = &mut self.members[index].daemon;
        if daemon.in_flight.is_empty() {
            return;
        }
        let (source, request, mut result) = daemon.in_flight.remove(which % daemon.in_flight.len());
        if is_lost {
            result = Err(Failure::busy("the response is lost"));
        }
        let before = daemon.node.view();
        let (id, is_forced) = (request.id, request.is_forced && result.is_ok());
        let listed = match &result {
            Ok(News::Entries(Update::Full(fetched))) => fetched.sync_cookie.clone(),
            _ => None,
        };
        let response = daemon.requests[source.0].respond(request, result);
        daemon.node.take(source, vec![response]);
        daemon.requests[source.0].close(id);
        // Unless the server was behind or not believed, its listing is the directory's word. One
        // that is behind can still bring a user who came and went unseen, and so has no tombstone.
        let after = daemon.node.view();
        if let Some(position) = listed.map(|cookie| cookie.parse().unwrap()) {
            let Member { host, oracle, .. } = &mut self.members[index];
            let oracle = &mut oracle.sources[source.0];
            let status = after.source(source);
            let is_believed =
                status.is_served && status.refusal.as_ref() == after.state.hold_cause(source);
            if position < oracle.heard || (is_believed && !host.fuse.has_blown()) {
                oracle.heard = position;
            }
        }
        // An admin who forces takes what the server has, and has taken note of any loss.
        if is_forced && before.problem.is_some() {
            self.members[index].forget_commands();
        }
        // A first full sync has nothing to be ordered against, and leaves no tombstones. The same
        // holds in part after a restart, for what the store had failed to take.
        let stored = &before.source(source).stored;
        let is_first = (stored.replica.is_none() || stored.progress.is_outdated) && index <= HEADS;
        // A source that waited for this one is now served for the first time too.
        let has_joined = before
            .sources
            .iter()
            .zip(&after.sources)
            .any(|(before, after)| after.is_served && !before.is_served);
        if is_forced || is_first || has_joined {
            self.excuse(index);
        }
        self.inspect(index);
    }

    pub(super) fn sync(&mut self, index: usize, source: SourceId, wanted: Wanted, server: usize) {
        let before = self.members[index].daemon.in_flight.len();
        self.send(index, source, wanted, server);
        if self.members[index].daemon.in_flight.len() > before {
            self.deliver(index, before, false);
        }
    }

    pub(super) fn read_peer(&mut self, head: usize) {
        let peer = &self.members[HEADS - 1 - head].host;
        let mirror = host::mirror(&peer.folder, &peer.config);
        if let Ok(Some(blocks)) = self
            .runtime
            .block_on(mirror.other_blocks(&Default::default()))
        {
            self.members[head].daemon.node.take_blocks(&blocks);
        }
    }

    /// Lets a head read its own folder, if it wants to.
    pub(super) fn inspect(&mut self, index: usize) {
        let Member { host, daemon, .. } = &mut self.members[index];
        if let Some(own) = daemon.node.view().to_inspect {
            daemon
                .node
                .take_published(self.runtime.block_on(host.inspect_folder(&own)));
        }
    }
}
