//! The people whom `nsswarm block` keeps out.
//!
//! Blocks from several heads, backups and seeds are merged. One that another set merely lacks
//! stays. Only an unblock ends it, so unblocks are kept too.

use std::collections::BTreeMap;

use nsswarm_proto::{Key, Table};
use serde::{Deserialize, Serialize};

use crate::payload::Payload;
use crate::person;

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
    /// Each name and uid that the person has had since, in order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    moves: Vec<(Vec<u8>, u32)>,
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
    pub fn new(name: &[u8], uid: Option<u32>, time: u64, reason: &str) -> Self {
        Self {
            name: name.into(),
            uid,
            time,
            reason: reason.into(),
            moves: Vec::new(),
        }
    }

    /// A block of 0.2.0, on a name of this snapshot.
    pub fn undated(name: &[u8], snapshot: Option<&Payload>) -> Self {
        let user = snapshot.and_then(|snapshot| snapshot.named(Table::Users, name));
        Self::new(name, user.map(|user| user.id()), UNKNOWN_TIME, "")
    }

    /// Each name and uid that the person has had, the latest first.
    pub fn identities(&self) -> impl Iterator<Item = (&[u8], Option<u32>)> {
        let moves = self
            .moves
            .iter()
            .rev()
            .map(|(name, uid)| (&name[..], Some(*uid)));
        moves.chain([(&self.name[..], self.uid)])
    }

    /// The person's latest name and uid.
    pub fn person(&self) -> (&[u8], Option<u32>) {
        self.identities().next().unwrap_or((&self.name, self.uid))
    }

    /// The names that the block refuses: whoever has the person's latest uid or name. An earlier
    /// name counts too, unless it now has another uid, since a pin or a cache may still serve it.
    pub fn names(&self, snapshot: Option<&Payload>) -> Vec<Vec<u8>> {
        let named = |name| snapshot?.named(Table::Users, name);
        let (latest_name, latest_uid) = self.person();
        let mut names = Vec::new();
        if let Some((snapshot, uid)) = snapshot.zip(latest_uid) {
            let sharers = snapshot.sharers(Table::Users, uid);
            names.extend(sharers.map(|user| user.name().to_vec()));
        }
        for (name, uid) in self.identities() {
            let name = match named(name) {
                Some(user) if name == latest_name || Some(user.id()) == uid => user.name(),
                Some(_) => continue,
                None => name,
            };
            if !names.iter().any(|known| known == name) {
                names.push(name.into());
            }
        }
        names
    }

    /// The person's new name and uid in `after`, if they have any.
    fn next_move(
        &self,
        [before, after]: [&Payload; 2],
        renamed: &Renamed,
    ) -> Option<(Vec<u8>, u32)> {
        let (name, uid) = self.person();
        let earlier = before
            .named(Table::Users, name)
            .filter(|user| Some(user.id()) == uid);
        let later = match (earlier, renamed.get(name)) {
            (Some(_), Some(new_name)) => after.named(Table::Users, new_name),
            (Some(user), None) => person::find_again(user, before, after),
            (None, _) => None,
        };
        // Somebody who is deleted may come back under a new uid.
        let is_vacant = uid.is_none_or(|uid| after.find(Table::Users, Key::Id(uid)).is_none());
        let later = later.or_else(|| after.named(Table::Users, name).filter(|_| is_vacant))?;
        ((later.name(), Some(later.id())) != (name, uid)).then(|| (later.name().into(), later.id()))
    }

    /// When it was given, in seconds since 1970.
    pub fn timestamp(&self) -> Option<u64> {
        (self.time != UNKNOWN_TIME).then_some(self.time / 1000)
    }
}

impl Unblock {
    fn is_of(&self, block: &Block) -> bool {
        let mut identities = [(&block.name[..], block.uid), block.person()].into_iter();
        identities.any(|(name, uid)| {
            self.name == name && (self.uid == uid || self.uid.is_none() || uid.is_none())
        })
    }
}

/// The new name of each user who is known to have been renamed, by their earlier one.
pub type Renamed = BTreeMap<Vec<u8>, Vec<u8>>;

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
        for unblock in &self.unblocks {
            if unblock.is_of(&block) {
                block.time = block.time.max(unblock.time.saturating_add(1));
            }
        }
        self.blocks.push(block);
        self.tidy();
    }

    /// Follows each person who gets another name or uid between two snapshots.
    pub fn follow(&mut self, snapshots: [&Payload; 2], renamed: &Renamed) {
        for block in &mut self.blocks {
            let next = block.next_move(snapshots, renamed);
            block.moves.extend(next);
        }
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
            if unblock.is_of(block) {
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
                for block in self.blocks.iter().filter(|it| theirs.is_of(it)) {
                    // A block that the other set still has was not meant.
                    let is_same = |it: &Block| (&it.name, it.time) == (&block.name, block.time);
                    if block.time <= theirs.time && !other.iter().any(is_same) {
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

    /// Keeps one unblock for each name and uid, and the latest block unless that is ended. Of two
    /// copies of a block, it keeps the one that has followed the person further.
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
            let ends = |it: &Unblock| it.is_of(block) && block.time <= it.through;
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
        Block::new(b"ana", Some(5001), time, "")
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
        head.unblock(b"ana", Some(5001), 5);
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
