//! `pin`, `unpin`, `block` and `unblock`. None of them needs the source.

use anyhow::{Context, bail, ensure};
use nsswarm_core::text::printable;
use nsswarm_core::{Edition, Role, history};
use nsswarm_proto::{Key, Table};

use super::{Machine, Node};
use crate::legacy;

#[derive(Clone, Debug)]
pub(crate) enum AdminCommand {
    /// Serve the edition whose id begins with this.
    Pin(String),
    Unpin,
    Block(Vec<u8>),
    Unblock(Vec<u8>),
}

impl<M: Machine> Node<M> {
    /// Carries a command out as far as it can. `Ok` means that it is stored and in force here, and
    /// on a head that it has gone to the outputs under a revision.
    ///
    /// A command that changes nothing still tries again whatever failed before.
    pub(crate) fn obey(&mut self, command: &AdminCommand) -> anyhow::Result<()> {
        let latest = self.contents.latest.clone();
        let latest = latest.context("the daemon has no data yet; `nsswarm status` says why")?;
        match command {
            AdminCommand::Pin(prefix) => self.pin(prefix, &latest)?,
            AdminCommand::Unpin => self.unpin(),
            AdminCommand::Block(name) => self.block(name, &latest)?,
            AdminCommand::Unblock(name) => self.unblock(name, &latest),
        }
        self.commit_and_serve();

        if let AdminCommand::Unblock(name) = command {
            let own_name = self.own_name(name, &latest).unwrap_or_else(|| name.clone());
            ensure!(
                !self.contents.state.all_blocks().contains(&own_name),
                "{} is still blocked, by the head or under a later name; `nsswarm status` lists \
                 the blocks",
                printable(name)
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

    fn pin(&mut self, prefix: &str, latest: &Edition) -> anyhow::Result<()> {
        let entries = self.journal.history(&mut self.machine)?;
        let edition = history::recall(&entries, latest, prefix, legacy::undo)?;
        let id = edition.id();
        if self.contents.state.pin.as_ref() != Some(&id) {
            tracing::warn!("pinned to edition {id:.12}; changes wait for `nsswarm unpin`");
        }
        self.contents.state.pin = Some(id);
        self.contents.pinned = Some(edition);
        Ok(())
    }

    fn unpin(&mut self) {
        self.contents.pinned = None;
        if self.contents.state.pin.take().is_some() {
            tracing::info!("no edition is pinned any more");
        }
    }

    fn block(&mut self, name: &[u8], latest: &Edition) -> anyhow::Result<()> {
        if self.contents.state.blocks.contains(name) {
            return Ok(());
        }
        let own_name = self.own_name(name, latest);
        // A pin may bring back a user who was removed.
        ensure!(
            own_name.is_some()
                || history::has_removal_of(&self.journal.history(&mut self.machine)?, name),
            "no user {} is served, and a local account cannot be blocked; check the name with \
             `nsswarm explain`",
            printable(name)
        );
        let blocks = &mut self.contents.state.blocks;
        blocks.insert(own_name.as_deref().unwrap_or(name));
        // The block must outlast the pin, if the user has been renamed since.
        let pinned = self.contents.pinned.as_ref();
        if let Some(later) = pinned.and_then(|pinned| other_name(name, pinned, latest)) {
            blocks.insert(later);
        }
        tracing::warn!("blocked user {}", printable(name));
        Ok(())
    }

    fn unblock(&mut self, name: &[u8], latest: &Edition) {
        let own_name = self.own_name(name, latest).unwrap_or_else(|| name.into());
        let state = &mut self.contents.state;
        let had_name = state.blocks.remove(name);
        let had_own_name = state.blocks.remove(&own_name);
        if had_name || had_own_name {
            tracing::info!("unblocked user {}", printable(name));
        }
    }

    /// A blocked user who was renamed since the pinned edition must stay out under the old name,
    /// for as long as the pin and the block last, even once the directory has deleted them.
    pub(super) fn block_earlier_names(&mut self) {
        let (Some(pin), Some(latest)) = (self.contents.pin(), &self.contents.latest) else {
            self.contents.state.earlier_names.clear();
            return;
        };
        let state = &mut self.contents.state;
        let blocks = state.given_blocks();
        state
            .earlier_names
            .retain(|(name, _)| blocks.contains(name));
        for name in blocks.names() {
            if let Some(earlier) = other_name(name, latest, &pin.edition) {
                state.earlier_names.insert((name.into(), earlier.into()));
            }
        }
    }

    /// The name under which a user is served, who may be called by an alias or in another case.
    fn own_name(&self, name: &[u8], latest: &Edition) -> Option<Vec<u8>> {
        let mut editions = self.contents.pinned.iter().chain([latest]);
        let user = editions.find_map(|it| it.snapshot.find(Table::Users, Key::Name(name)))?;
        Some(user.name().into())
    }
}

/// The name that the user `name` of one edition has in another, going by the uid, if it differs.
fn other_name<'e>(name: &[u8], one: &Edition, other: &'e Edition) -> Option<&'e [u8]> {
    let user = one.snapshot.find(Table::Users, Key::Name(name))?;
    let namesake = other.snapshot.find(Table::Users, Key::Name(name));
    if namesake.is_some_and(|namesake| namesake.id() == user.id()) {
        return None;
    }
    Some(
        other
            .snapshot
            .find(Table::Users, Key::Id(user.id()))?
            .name(),
    )
}
