//! The change whose cost is measured: one new user, who joins some groups.

use std::sync::atomic::{AtomicU32, Ordering};

use nsswarm_lab::{Group, Site, User, ipa, ldif};

use super::freeipa;

const FIRST_UID: u32 = 5_000_000;
const SMALL_GROUPS: usize = 3;
/// Numbers the new users of the whole run.
static COUNT: AtomicU32 = AtomicU32::new(0);

pub struct Newcomer<'a> {
    pub user: User,
    /// The groups that list the user. The primary group is not among them.
    pub groups: Vec<&'a Group>,
    /// Whether the user also joins FreeIPA's group of everybody, which has no gid.
    pub joins_ipausers: bool,
}

impl<'a> Newcomer<'a> {
    /// Joins three groups, drawn at random.
    pub fn in_small_groups(site: &'a Site) -> Self {
        let groups = fastrand::choose_multiple(&site.groups[1..], SMALL_GROUPS);
        Self::in_groups(site, groups)
    }

    /// The primary group is the site's first.
    pub fn in_groups(site: &Site, groups: Vec<&'a Group>) -> Self {
        let number = COUNT.fetch_add(1, Ordering::Relaxed);
        let name = format!("new{number}");
        let user = User::new(&name, FIRST_UID + number, site.groups[0].gid);
        Self {
            user,
            groups,
            joins_ipausers: false,
        }
    }

    /// Adds the user, and then each membership.
    pub fn ldif(&self) -> String {
        let mut changes = self.user.entry().to_string();
        for group in &self.groups {
            changes += &ldif::change(&group.dn(), "add", "memberUid", &[&self.user.name]);
        }
        changes
    }

    /// As `ldif`, in FreeIPA's tree.
    pub fn freeipa_ldif(&self) -> String {
        let mut changes = freeipa::user_entry(&self.user).to_string();
        let member = ipa::user_dn(&self.user.name);
        let everybody = self.joins_ipausers.then_some(freeipa::EVERYBODY);
        for name in everybody
            .into_iter()
            .chain(self.groups.iter().map(|group| &*group.name))
        {
            changes += &ldif::change(&ipa::group_dn(name), "add", "member", &[&member]);
        }
        changes
    }

    /// Sorted, with the primary one.
    pub fn gids(&self) -> Vec<u32> {
        let mut gids: Vec<_> = self.groups.iter().map(|group| group.gid).collect();
        gids.push(self.user.gid);
        gids.sort_unstable();
        gids
    }
}
