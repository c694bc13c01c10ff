//! What libc would conclude from `files` and `warm` under this nsswitch.conf.

use std::sync::Arc;

use nsswarm_core::{Payload, Trail};
use nsswarm_host::nsswitch::{Action, Service, Status, WARM};
use nsswarm_proto::Key::{Id, Name};
use nsswarm_proto::record::Record;
use nsswarm_proto::{Damaged, Table};

use super::account::{Answer, Key};
use super::files::Files;
use super::services::{FILES, Services};

/// All that an answer depends on, besides the directory.
pub(super) struct Host {
    pub(super) services: Services,
    pub(super) files: Files,
}

/// All that an answer depends on, at one moment.
#[derive(Clone)]
pub(super) struct Sources {
    pub(super) host: Arc<Host>,
    pub(super) snapshot: Option<Arc<Payload>>,
    /// The deltas that led to the snapshot.
    pub(super) trail: Arc<Trail>,
}

impl Sources {
    pub(super) fn view(&self) -> View<'_> {
        View {
            host: &self.host,
            snapshot: self.snapshot.as_deref(),
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct View<'a> {
    pub(super) host: &'a Host,
    pub(super) snapshot: Option<&'a Payload>,
}

#[derive(Debug, Default, PartialEq)]
pub(super) struct Decision<'a> {
    pub(super) answer: Option<Answer<'a>>,
    /// Otherwise only libc can finish the lookup, and `answer` is what was known until then.
    pub(super) is_final: bool,
    /// Nothing was found, and the module would have asked the directory.
    pub(super) is_worth_fetching: bool,
}

impl<'a> View<'a> {
    pub(super) fn decide(self, key: Key) -> Decision<'a> {
        match key {
            Key::User(_) | Key::Uid(_) => self.account(&self.host.services.passwd, key),
            Key::Group(_) | Key::Gid(_) => self.account(&self.host.services.group, key),
            Key::GroupsOf(name) => self.groups_of(name),
        }
    }

    fn account(self, line: &[Service], key: Key) -> Decision<'a> {
        let (mut answer, mut to_merge, mut warm_missed) = (None, None, false);
        let is_final = 'walk: {
            for service in line {
                let found = match service.name.as_str() {
                    FILES => self.host.files.find(key),
                    WARM => {
                        let Ok(found) = self.warm_account(key) else {
                            break 'walk false;
                        };
                        warm_missed = found.is_none();
                        found
                    }
                    // Only libc can ask any other service.
                    _ => break 'walk false,
                };
                answer = match (to_merge.take(), found) {
                    (Some(earlier), Some(later)) => Some(merge(earlier, later)),
                    (Some(earlier), None) => Some(to_merge.insert(earlier).clone()),
                    (None, found) => found,
                };
                match (service.action(status(answer.is_some())), &answer) {
                    (Action::Return, _) => break,
                    (Action::Merge, Some(Answer::Group(_))) => to_merge = answer.clone(),
                    // glibc cannot merge users, and fails the lookup.
                    (Action::Merge, Some(_)) => break 'walk false,
                    _ => {}
                }
            }
            !line.is_empty()
        };
        Decision {
            is_worth_fetching: warm_missed && answer.is_none(),
            answer,
            is_final,
        }
    }

    fn groups_of(self, name: &[u8]) -> Decision<'a> {
        let local = self.host.files.groups_of(name);
        let (gids, mut is_final) = self.unite(name, local);
        // The caller names a gid, which the request does not carry, and `files` leaves that one
        // out. If it is the user's only local group, `files` then says NOTFOUND, and libc may take
        // another path.
        if let Some(only) = local.first()
            && local.iter().all(|gid| gid == only)
        {
            let (others, also_final) = self.unite(name, &[]);
            let covers =
                |all: &[u32], some: &[u32]| some.iter().all(|gid| gid == only || all.contains(gid));
            is_final &= also_final && covers(&gids, &others) && covers(&others, &gids);
        }
        Decision {
            answer: (!gids.is_empty()).then_some(Answer::Gids(gids)),
            is_final,
            is_worth_fetching: false,
        }
    }

    /// The gids in libc's order, and whether they are all.
    fn unite(self, name: &[u8], local: &[u32]) -> (Vec<u32>, bool) {
        let initgroups = self.host.services.initgroups.as_ref();
        let line = initgroups.unwrap_or(&self.host.services.group);
        let mut gids = Vec::new();
        for service in line {
            let earlier = gids.len();
            let found = match service.name.as_str() {
                FILES => {
                    gids.extend(local);
                    !local.is_empty()
                }
                WARM => {
                    let Ok(list) = self.warm(Table::Members, Name(name)) else {
                        return (gids, false);
                    };
                    list.inspect(|list| gids.extend(list.gids())).is_some()
                }
                _ => return (gids, false),
            };
            drop_repeats(&mut gids, earlier);
            // On a `group` line, no success ends the walk.
            if (initgroups.is_some() || !found) && service.action(status(found)) == Action::Return {
                break;
            }
        }
        (gids, !line.is_empty())
    }

    fn warm_account(self, key: Key) -> Result<Option<Answer<'a>>, Damaged> {
        let answer = match key {
            Key::User(name) => self.warm(Table::Users, Name(name))?.map(Answer::user),
            Key::Uid(uid) => self.warm(Table::Users, Id(uid))?.map(Answer::user),
            Key::Group(name) => self.warm(Table::Groups, Name(name))?.map(Answer::group),
            Key::Gid(gid) => self.warm(Table::Groups, Id(gid))?.map(Answer::group),
            Key::GroupsOf(_) => None,
        };
        answer.transpose()
    }

    /// Fails where `warm` would say UNAVAIL, which leaves an errno that no reply can carry.
    fn warm(self, table: Table, key: nsswarm_proto::Key) -> Result<Option<Record<'a>>, Damaged> {
        self.snapshot.ok_or(Damaged)?.snapshot().find(table, key)
    }
}

fn status(found: bool) -> Status {
    if found {
        Status::Success
    } else {
        Status::NotFound
    }
}

/// Member lists are joined, repeats and all, but only under the same name and gid.
fn merge<'a>(mut earlier: Answer<'a>, later: Answer<'a>) -> Answer<'a> {
    if let (Answer::Group(earlier), Answer::Group(later)) = (&mut earlier, later)
        && (earlier.name, earlier.gid) == (later.name, later.gid)
    {
        earlier.members.extend(later.members);
    }
    earlier
}

/// Removes what the first `earlier` gids already hold. glibc fills each gap with the last gid, and
/// leaves alone the repeats within one service's answer.
fn drop_repeats(gids: &mut Vec<u32>, earlier: usize) {
    let mut at = earlier;
    while let Some(gid) = gids.get(at) {
        if gids[..earlier].contains(gid) {
            gids.swap_remove(at);
        } else {
            at += 1;
        }
    }
}
