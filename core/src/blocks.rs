//! The people whom `nsswarm block` keeps out.
//!
//! Blocks from several heads, backups and seeds are merged. One that another set merely lacks
//! stays. Only an unblock ends it, so unblocks are kept too.

use std::collections::BTreeSet;

use nsswarm_proto::{Key, Table};
use serde::{Deserialize, Serialize};

use crate::payload::Payload;

/// The time of a block from 0.2.0, which kept none.
const UNKNOWN_TIME: u64 = 1;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Blocks {
    /// Both lists are sorted.
    blocks: Vec<Block>,
    unblocks: Vec<Unblock>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Block {
    /// The person's name and uid when the block was given.
    pub name: Vec<u8>,
    pub uid: Option<u32>,
    /// In milliseconds since 1970. It is later than any unblock of the person that its node knew.
    pub time: u64,
    pub reason: String,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Unblock {
    name: Vec<u8>,
    uid: Option<u32>,
    /// When it was given. It ends the earlier blocks that a node has when it first comes, such as
    /// one from a head that is gone.
    time: u64,
    /// The time of the latest block that it has ended. That one and earlier ones never come back.
    through: u64,
}

impl Block {
    /// A block of 0.2.0, on a name of this snapshot.
    pub fn undated(name: &[u8], snapshot: Option<&Payload>) -> Self {
        let user = snapshot.and_then(|snapshot| snapshot.named(Table::Users, name));
        Self {
            name: name.into(),
            uid: user.map(|user| user.id()),
            time: UNKNOWN_TIME,
            reason: String::new(),
        }
    }

    /// The names that the block refuses: those of its uid, and its own. But once the person has
    /// been renamed, the next user who gets the old name is somebody else.
    pub fn names(&self, snapshot: Option<&Payload>) -> Vec<Vec<u8>> {
        let Some(snapshot) = snapshot else {
            return vec![self.name.clone()];
        };
        let mut names = Vec::new();
        if let Some(first) = self
            .uid
            .and_then(|uid| snapshot.find(Table::Users, Key::Id(uid)))
        {
            let sharers = snapshot.records_from(Table::Users, first);
            let sharers = sharers.take_while(|user| user.id() == first.id());
            names.extend(sharers.map(|user| user.name().to_vec()));
        }
        match snapshot.named(Table::Users, &self.name) {
            Some(namesake) if names.is_empty() => names.push(namesake.name().into()),
            Some(_) => {}
            None => names.push(self.name.clone()),
        }
        names
    }

    /// When it was given, in seconds since 1970.
    pub fn timestamp(&self) -> Option<u64> {
        (self.time != UNKNOWN_TIME).then_some(self.time / 1000)
    }
}

impl Unblock {
    fn is_of(&self, name: &[u8], uid: Option<u32>) -> bool {
        match (self.uid, uid) {
            (Some(own), Some(other)) => own == other,
            _ => self.name == name,
        }
    }
}

impl Blocks {
    pub fn iter(&self) -> impl Iterator<Item = &Block> {
        self.blocks.iter()
    }

    /// The blocks that refuse the user with this name, under whatever name they were given.
    pub fn on(&self, name: &[u8], snapshot: Option<&Payload>) -> Vec<&Block> {
        let user = snapshot.and_then(|snapshot| snapshot.named(Table::Users, name));
        let name = user.map_or(name, |user| user.name());
        let refuses = |block: &&Block| block.names(snapshot).iter().any(|own| own == name);
        self.iter().filter(refuses).collect()
    }

    /// Adds a block, in the place of any earlier one with the same name and uid.
    pub fn block(&mut self, mut block: Block) {
        for unblock in self
            .unblocks
            .iter()
            .filter(|it| it.is_of(&block.name, block.uid))
        {
            block.time = block.time.max(unblock.time.saturating_add(1));
        }
        self.blocks.push(block);
        self.tidy();
    }

    /// Follows the people who lose their uid between two snapshots, since it may go to somebody
    /// else. Each gets the same block again: on their name alone, and on any new uid. `renamed`
    /// has the names that are known to have been given up.
    pub fn follow(&mut self, before: &Payload, after: &Payload, renamed: &BTreeSet<Vec<u8>>) {
        let mut copies = Vec::new();
        for block in &self.blocks {
            let [earlier_uid, uid] =
                [before, after].map(|it| Some(it.named(Table::Users, &block.name)?.id()));
            let is_renumbered =
                uid.is_some() && uid != earlier_uid && !renamed.contains(&block.name);
            let has_lost_uid = block.uid.is_none_or(|own| {
                after.find(Table::Users, Key::Id(own)).is_none()
                    || (earlier_uid == Some(own) && is_renumbered)
            });
            if has_lost_uid {
                copies.extend([None, uid].map(|uid| Block {
                    uid,
                    ..block.clone()
                }));
            }
        }
        self.blocks.extend(copies);
        self.tidy();
    }

    /// One of each block and the copies that `follow` has made of it.
    pub fn distinct(&self) -> impl Iterator<Item = &Block> {
        let same = self
            .blocks
            .chunk_by(|one, other| (&one.name, one.time) == (&other.name, other.time));
        same.filter_map(<[Block]>::last)
    }

    /// Ends the blocks on a person. `now` is in milliseconds since 1970.
    pub fn unblock(&mut self, name: &[u8], uid: Option<u32>, now: u64) {
        let mut unblock = Unblock {
            name: name.into(),
            uid,
            time: now,
            through: 0,
        };
        for block in &self.blocks {
            if unblock.is_of(&block.name, block.uid) {
                unblock.through = unblock.through.max(block.time);
            }
        }
        unblock.time = now.max(unblock.through);
        self.unblocks.push(unblock);
        self.tidy();
    }

    /// Takes in the blocks and the unblocks of another set.
    pub fn merge(&mut self, other: &Self) {
        for theirs in &other.unblocks {
            let is_known = |own: &Unblock| {
                (&own.name, own.uid) == (&theirs.name, theirs.uid) && own.time >= theirs.time
            };
            let mut unblock = theirs.clone();
            if !self.unblocks.iter().any(is_known) {
                for block in self
                    .blocks
                    .iter()
                    .filter(|it| theirs.is_of(&it.name, it.uid))
                {
                    // A block that the other set still has was not meant.
                    if block.time <= theirs.time && !other.blocks.contains(block) {
                        unblock.through = unblock.through.max(block.time);
                    }
                }
            }
            self.unblocks.push(unblock);
        }
        self.blocks.extend_from_slice(&other.blocks);
        self.tidy();
    }

    /// The blocks of both sets. Neither's unblocks end a block of the other.
    pub fn together_with(&self, other: &Self) -> Self {
        other.iter().chain(self.iter()).cloned().collect()
    }

    /// Drops the blocks of 0.2.0, whose heads tell of an unblock only by leaving the block out.
    pub fn forget_undated(&mut self) {
        self.blocks.retain(|block| block.time != UNKNOWN_TIME);
    }

    /// Keeps one unblock for each name and uid, and the latest block unless that is ended.
    fn tidy(&mut self) {
        self.unblocks.sort();
        self.unblocks.dedup_by(|later, kept| {
            let is_same = (&later.name, later.uid) == (&kept.name, kept.uid);
            if is_same {
                kept.time = later.time;
                kept.through = kept.through.max(later.through);
            }
            is_same
        });
        self.blocks.sort();
        self.blocks.reverse();
        self.blocks
            .dedup_by(|one, other| (&one.name, one.uid) == (&other.name, other.uid));
        self.blocks.reverse();
        let unblocks = &self.unblocks;
        self.blocks.retain(|block| {
            let ends = |it: &Unblock| it.is_of(&block.name, block.uid) && block.time <= it.through;
            !unblocks.iter().any(ends)
        });
    }

    /// As a bundle carries them.
    pub fn to_json(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("blocks are plain data")
    }

    pub fn from_json(bytes: &[u8]) -> serde_json::Result<Self> {
        serde_json::from_slice(bytes)
    }
}

impl FromIterator<Block> for Blocks {
    fn from_iter<I: IntoIterator<Item = Block>>(blocks: I) -> Self {
        let mut all = Self {
            blocks: blocks.into_iter().collect(),
            unblocks: Vec::new(),
        };
        all.tidy();
        all
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn block(time: u64) -> Block {
        Block {
            name: b"ana".to_vec(),
            uid: Some(5001),
            time,
            reason: String::new(),
        }
    }

    fn is_blocked_after(sets: &[&Blocks]) -> bool {
        let mut node = Blocks::default();
        sets.iter().for_each(|set| node.merge(set));
        node.iter().count() > 0
    }

    #[test]
    fn a_block_stays_until_an_unblock_and_a_backup_does_not_bring_it_back() {
        let backup = Blocks::from_iter([block(10)]);
        assert!(is_blocked_after(&[&backup, &Blocks::default()]));
        let mut head = backup.clone();
        head.unblock(b"renamed", Some(5001), 5);
        assert!(!is_blocked_after(&[&backup, &head, &backup]));
        assert!(!is_blocked_after(&[&head, &backup]));
    }

    #[test]
    fn a_head_that_never_had_a_block_can_end_it() {
        let mut rebuilt = Blocks::default();
        rebuilt.unblock(b"ana", Some(5001), 20);
        assert!(!is_blocked_after(&[
            &Blocks::from_iter([block(10)]),
            &rebuilt
        ]));
        assert!(is_blocked_after(&[
            &Blocks::from_iter([block(30)]),
            &rebuilt
        ]));
    }

    #[test]
    fn a_later_block_holds_though_a_clock_is_wrong() {
        let mut fast = Blocks::from_iter([block(10)]);
        fast.unblock(b"ana", Some(5001), 1_000_000);
        assert!(is_blocked_after(&[
            &fast,
            &Blocks::from_iter([block(30)]),
            &fast
        ]));
        let earlier = fast.clone();
        fast.block(block(5));
        assert!(is_blocked_after(&[&earlier, &fast, &earlier]));
    }
}
