//! The names that one step loses or alters.

use foldhash::HashSet;
use nsswarm_proto::record::Record;

use super::alterations::Identity;
use super::held::{Fate, HeldRecord, NameKind, Names};
use super::{Evidence, Step};
use crate::access::{Facts, allows_no_login};

#[derive(Default)]
pub(super) struct Losses {
    /// What the guard may hold. Nothing of a leaver is among it.
    pub names: Names,
    /// The users who are gone or renamed.
    pub removed_users: Vec<Vec<u8>>,
    /// How many of them were leavers: users whose accounts had been ended.
    pub leavers: usize,
    /// How many groups went that were named after leavers.
    pub leavers_groups: usize,
    /// How many memberships went with removed users, or were those of leavers.
    pub excused_memberships: usize,
}

impl Losses {
    pub(super) fn of(step: &Step, evidence: &Evidence, held: &Names, now: u64) -> Self {
        let facts = Facts::of(step.before);
        let is_leaver = |name: &[u8]| {
            facts
                .as_ref()
                .is_some_and(|it| it.permit(name).has_ended(now))
        };
        let mut losses = Self::default();
        let mut renamed = Vec::new();
        for kind in NameKind::ALL {
            let (sidecar, part) = kind.place();
            let pairs = step.delta.pairs(sidecar, part);
            let arrivals = pairs.values().filter(|pair| pair.old.is_none());
            let new_ids: HashSet<u32> = arrivals.filter_map(|pair| Some(pair.new?.id())).collect();
            for (name, pair) in pairs {
                // A held list that comes back may lack what was in it.
                if let (None, Some(new)) = (pair.old, pair.new)
                    && let Some(earlier) = held.of(kind).records.get(name)
                    && earlier.record().id() == new.id()
                {
                    let new = kind.find(step.after, name);
                    losses.note_items(kind, earlier.record(), new, &is_leaver, step);
                }
                let (Some(changed), Some(old)) = (pair.old, kind.find(step.before, name)) else {
                    continue;
                };
                let new = kind.find(step.after, name);
                let is_account = matches!(kind, NameKind::Users | NameKind::Groups);
                if kind == NameKind::Users && new.is_none() {
                    losses.removed_users.push(name.into());
                }
                let fate = match new {
                    None if kind == NameKind::Gids => None,
                    None if is_account && new_ids.contains(&old.id()) => {
                        renamed.extend((kind == NameKind::Users).then(|| name.to_vec()));
                        continue;
                    }
                    None if is_account && is_leaver(name) => {
                        match kind {
                            NameKind::Users => losses.leavers += 1,
                            _ => losses.leavers_groups += 1,
                        }
                        continue;
                    }
                    None => Some(Fate::Deleted),
                    Some(new) if Identity::of(kind, new) == Identity::of(kind, old) => None,
                    Some(_) if kind == NameKind::Users && is_leaver(name) => None,
                    Some(new) if kind == NameKind::Users && gains_a_shell(old, new) => None,
                    Some(new) if new.id() != old.id() && evidence.replaced.contains(name) => {
                        Some(Fate::Replaced)
                    }
                    Some(_) => Some(Fate::Altered),
                };
                match fate {
                    Some(fate) => losses.note_record(kind, old, fate, step),
                    None if kind.items(Some(changed)).is_empty() => {}
                    None => losses.note_items(kind, old, new, &is_leaver, step),
                }
            }
        }
        losses.names.forget_members(&renamed);
        losses
    }

    fn note_record(&mut self, kind: NameKind, old: Record, fate: Fate, step: &Step) {
        let (sidecar, part) = kind.place();
        let payload = step
            .before
            .payload(sidecar)
            .expect("the record is of this payload");
        let held = HeldRecord {
            bytes: old.bytes().into(),
            aliases: payload
                .aliases_of(part, old)
                .into_iter()
                .map(Vec::from)
                .collect(),
            fate,
        };
        self.names
            .of_mut(kind)
            .records
            .insert(old.name().into(), held);
    }

    fn note_items(
        &mut self,
        kind: NameKind,
        old: Record,
        new: Option<Record>,
        is_leaver: &dyn Fn(&[u8]) -> bool,
        step: &Step,
    ) {
        let present = kind.keys(new);
        let mut lost = Vec::new();
        for (place, item) in kind.items(Some(old)).into_iter().enumerate() {
            let is_of_leaver = kind == NameKind::Groups && is_leaver(item);
            if !present.contains(kind.key(item)) && !is_of_leaver {
                lost.push((place, item.to_vec()));
            }
        }
        let name = old.name();
        if kind == NameKind::Gids {
            let is_user = |edition| NameKind::Users.find(edition, name).is_some();
            if is_leaver(name) || (is_user(step.before) && !is_user(step.after)) {
                self.excused_memberships += lost.len();
            }
            if is_leaver(name) {
                return;
            }
        }
        if !lost.is_empty() {
            self.names.of_mut(kind).items.insert(name.into(), lost);
        }
    }
}

/// Whether the user keeps their uid and gets a real shell in the place of nologin. That is a grant,
/// and often comes with a first home.
fn gains_a_shell(old: Record, new: Record) -> bool {
    let has_none = |user: Record| {
        user.user()
            .is_ok_and(|fields| allows_no_login(user.string(fields.shell)))
    };
    old.id() == new.id() && has_none(old) && !has_none(new)
}
