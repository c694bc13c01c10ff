//! `pin`, `unpin`, `block` and `unblock`. None of them needs the source.

use std::collections::BTreeSet;

use anyhow::{Context, bail, ensure};
use nsswarm_core::pin::{self, Departed};
use nsswarm_core::text::printable;
use nsswarm_core::{Block, Blocks, Edition, Role, history, milliseconds};
use nsswarm_proto::Table;

use super::{Machine, Node};
use crate::legacy;

#[derive(Clone, Debug)]
pub(crate) enum AdminCommand {
    /// Serve the edition whose id begins with `prefix`. With `logins`, its permission too.
    Pin {
        prefix: String,
        logins: bool,
    },
    Unpin,
    Block {
        user: Vec<u8>,
        reason: String,
    },
    Unblock(Vec<u8>),
}

impl<M: Machine> Node<M> {
    /// Carries a command out as far as it can. `Ok` means that it is stored and in force here, and
    /// on a head that it has gone to the outputs under a revision.
    ///
    /// A command that changes nothing still tries again whatever failed before.
    pub(crate) fn obey(&mut self, command: &AdminCommand) -> anyhow::Result<()> {
        let editions = self.edition_to_serve().zip(self.latest());
        let (served, latest) =
            editions.context("the daemon has no data yet; `nsswarm status` says why")?;
        match command {
            AdminCommand::Pin { prefix, logins } => self.pin(prefix, *logins, &latest)?,
            AdminCommand::Unpin => self.unpin(),
            AdminCommand::Block { user, reason } => self.block(user, reason, [&served, &latest])?,
            AdminCommand::Unblock(user) => self.unblock(user, [&served, &latest]),
        }
        self.commit_and_serve(None);

        if let AdminCommand::Unblock(user) = command {
            ensure!(
                self.contents
                    .state
                    .head_blocks
                    .on(user, Some(&served.snapshot))
                    .is_empty(),
                "{} is still blocked by the head; run `nsswarm unblock` there",
                printable(user)
            );
        }
        if let Some(cause) = &self.served.failure {
            bail!("it is not in force on this node yet: {cause}");
        }
        if let Some(cause) = self.journal.failure() {
            bail!("it is in force, but is not stored: {cause}");
        }
        if self.config.role() == Role::Head && !self.may_sign() {
            let cause = self.view().problem.unwrap_or_else(|| {
                "this head has not fetched its source yet, and so has no bundle to sign".into()
            });
            bail!("it is in force here, but reaches no node; run it on the nodes too: {cause}");
        }
        Ok(())
    }

    /// Takes in the blocks and the unblocks of another head.
    pub(crate) fn take_blocks(&mut self, blocks: &Blocks) {
        self.contents.state.blocks.merge(blocks);
        self.commit_and_serve(None);
    }

    fn pin(&mut self, prefix: &str, logins: bool, latest: &Edition) -> anyhow::Result<()> {
        let entries = self.journal.history(&mut self.machine)?;
        let recorded = self.contents.latest.as_ref().unwrap_or(latest);
        let edition = history::recall(&entries, recorded, prefix, legacy::undo)?;
        let id = edition.id();
        // Editions that differ only in their logins share a snapshot.
        ensure!(
            !logins || id.as_str().starts_with(prefix),
            "{prefix} is the id of a snapshot, which does not say who may log in; take an id from `nsswarm history`"
        );
        let state = &mut self.contents.state;
        let has_logins = self.contents.pinned.as_ref().map(pin::has_logins);
        if state.pin.as_ref() == Some(&id) && has_logins == Some(logins) {
            return Ok(());
        }
        tracing::warn!("pinned to edition {id:.12}; changes wait for `nsswarm unpin`");
        let edition = legacy::modernised(&edition);
        state.departed = Departed::default();
        for delta in history::deltas_since(&entries, &id, recorded) {
            state.departed.note(&edition, &delta, &BTreeSet::new());
        }
        state.pin = Some(id);
        self.contents.pinned = Some(match logins {
            true => edition,
            false => pin::without_later_grants(&edition, Some(latest), &self.config.access),
        });
        Ok(())
    }

    fn unpin(&mut self) {
        self.contents.pinned = None;
        self.contents.state.departed = Departed::default();
        if self.contents.state.pin.take().is_some() {
            tracing::info!("no edition is pinned any more");
        }
    }

    fn block(&mut self, name: &[u8], reason: &str, editions: [&Edition; 2]) -> anyhow::Result<()> {
        let mut people = people(name, editions);
        let own = &self.contents.state.blocks;
        if people.is_empty() {
            let known = own.on(name, Some(&editions[0].snapshot));
            people.extend(
                known
                    .iter()
                    .map(|block| block.person())
                    .map(|(name, uid)| (name.into(), uid)),
            );
        }
        // A pin, a cache or the old tool may still resolve a user who was removed.
        if people.is_empty() {
            let uid = history::removed_uid(&self.journal.history(&mut self.machine)?, name);
            ensure!(
                uid.is_some(),
                "no user {} is served, and a local account cannot be blocked; check the name with \
                 `nsswarm explain`",
                printable(name)
            );
            people.insert((name.into(), uid));
        }
        let time = milliseconds(self.machine.now().wall);
        let blocks = &mut self.contents.state.blocks;
        for (name, uid) in people {
            let is_same = |block: &Block| {
                block.person().1 == uid && (reason.is_empty() || block.reason == reason)
            };
            if !blocks
                .on(&name, Some(&editions[0].snapshot))
                .into_iter()
                .any(is_same)
            {
                tracing::warn!("blocked user {}", printable(&name));
                blocks.block(Block::new(&name, uid, time, reason));
            }
        }
        Ok(())
    }

    fn unblock(&mut self, name: &[u8], editions: [&Edition; 2]) {
        // The blocks of a seed have no head to end them.
        if self.config.role() != Role::Node {
            self.contents.state.take_over_blocks();
        }
        let blocks = &mut self.contents.state.blocks;
        let known = editions
            .into_iter()
            .flat_map(|it| blocks.on(name, Some(&it.snapshot)));
        let mut blocked = BTreeSet::from_iter(known.map(|block| (block.name.clone(), block.uid)));
        if !blocked.is_empty() {
            tracing::info!("unblocked user {}", printable(name));
        } else if self.config.role() == Role::Head {
            // Its nodes may have a block from another head, or from its own earlier life.
            blocked = people(name, editions);
            if blocked.is_empty() {
                blocked.insert((name.into(), None));
            }
        }
        let now = milliseconds(self.machine.now().wall);
        for (name, uid) in blocked {
            blocks.unblock(&name, uid, now);
        }
    }
}

/// The own name and the uid of the user whom `name` finds in each edition.
fn people(name: &[u8], editions: [&Edition; 2]) -> BTreeSet<(Vec<u8>, Option<u32>)> {
    let users = editions
        .into_iter()
        .filter_map(|it| it.snapshot.named(Table::Users, name));
    users
        .map(|user| (user.name().into(), Some(user.id())))
        .collect()
}
