//! Chooses the users to compare where there are too many to compare all.
//!
//! A misread option seldom touches everybody. It touches the users who have some trait: a container,
//! an attribute, a nested group. So the sample has some users with each trait that shows in our data
//! or in the directory, and also those who use this host.

mod directory;
mod groups;
mod host_users;
mod old_tool;
mod served;
mod traits;
mod users;

use std::collections::{HashMap, HashSet};

use nsswarm_core::config::Config;
use nsswarm_core::{AccountKey, Edition, Payload};
use nsswarm_proto::Table;

use self::old_tool::OldSettings;
use self::traits::Traits;
use super::{Comparison, spread};

const MOST_BY_TRAITS: usize = 200;
const MOST_HOST_USERS: usize = 100;
/// Users at even distances, for a trait that nothing shows.
const SPREAD: usize = 40;
/// How many of the uids that we lack are asked for.
const GAPS: usize = 20;
/// How many of the users whom an earlier directory shadows are asked for.
const MOST_SHADOWED: usize = 20;
/// Bounds each list of accounts that we do not serve.
const MOST_UNSERVED: usize = 1000;

#[derive(Default)]
pub(super) struct Sample {
    /// The most telling come first. Neither side need have them.
    pub users: Vec<AccountKey>,
    /// How many of the first users were chosen for their traits, and are served.
    pub count_by_traits: usize,
    /// Further accounts that the directory has, and nsswarm does not serve.
    pub unserved_users: Vec<AccountKey>,
    pub unserved_groups: Vec<Vec<u8>>,
    /// Those that we lack, and those that the old tool's search seems to pass over.
    pub doubtful_netgroups: Vec<Vec<u8>>,
    /// The gids of the groups that the old tool seems to know by another name.
    pub renamed_gids: Vec<u32>,
    pub netgroup_spellings: Vec<Vec<u8>>,
    /// The qualified names of users whose plain name an earlier directory has.
    pub shadowed_names: Vec<Vec<u8>>,
    /// The directory's entry of each user, by the name that is served.
    pub entries: HashMap<Vec<u8>, SurveyedUser>,
    /// The values of `authorizedService`, for the users who have any.
    pub services: HashMap<Vec<u8>, Vec<Vec<u8>>>,
    /// The names of sssd's domains.
    pub domains: Vec<String>,
    /// Whether the old tool's configuration names any directory.
    pub has_old_directory: bool,
    /// Whether no server of some such directory answers.
    pub is_directory_down: bool,
}

/// What a survey of the directory has shown of one user.
pub(super) struct SurveyedUser {
    /// In normal form.
    pub dn: Vec<u8>,
    pub second_names: Vec<Vec<u8>>,
    /// Mail addresses and principals.
    pub addresses: Vec<Vec<u8>>,
}

impl Sample {
    /// The names of those of `users` whom nsswarm serves.
    pub(super) fn served_users(&self, snapshot: &Payload) -> Vec<Vec<u8>> {
        let names = self.users.iter().filter_map(|key| match key {
            AccountKey::User(name) if snapshot.has(key) => Some(name.clone()),
            _ => None,
        });
        names.collect()
    }

    /// `services` are the old tools' names in nsswitch.conf.
    pub(super) fn choose(
        edition: &Edition,
        config: Option<&Config>,
        services: &[&str],
        comparison: &mut Comparison,
    ) -> Self {
        let old = OldSettings::read(services, config);
        let mut sample = Self {
            has_old_directory: services.contains(&"nis") || !old.directories.is_empty(),
            domains: old.domains.clone(),
            ..Self::default()
        };
        let mut traits = Traits::new(&edition.snapshot);
        served::note_traits(edition, &old, &mut traits, &mut sample);
        if services.contains(&"nis") {
            served::note_enumeration(&mut comparison.other.probe, &mut traits);
        }
        if let Err(error) = directory::survey(config, &old, &mut traits, &mut sample) {
            comparison.cannot_compare("accounts that only a search of the directory shows", error);
        }

        let by_traits = traits.choose(MOST_BY_TRAITS);
        sample.count_by_traits = by_traits
            .iter()
            .filter(|key| edition.snapshot.has(key))
            .count();
        let served = Vec::from_iter(edition.snapshot.records(Table::Users));
        let at_even_distances = spread(&served, SPREAD).into_iter();
        let uids = Vec::from_iter(served.iter().map(|user| user.id()));
        sample.users = by_traits;
        for &name in spread(&Vec::from_iter(old.overrides.users()), MOST_HOST_USERS) {
            let served = edition.snapshot.named(Table::Users, name);
            let name = served.map_or(name, |user| user.name());
            sample.users.push(AccountKey::User(name.to_vec()));
        }
        let shadowed = spread(&sample.shadowed_names, MOST_SHADOWED);
        sample.shadowed_names = shadowed.into_iter().cloned().collect();
        sample
            .users
            .extend(host_users::find(&edition.snapshot, MOST_HOST_USERS));
        sample
            .users
            .extend(at_even_distances.map(|user| AccountKey::User(user.name().to_vec())));
        sample.users.extend(
            spread(&gaps(uids), GAPS)
                .into_iter()
                .map(|&uid| AccountKey::Uid(uid)),
        );
        let mut seen = HashSet::new();
        sample.users.retain(|key| seen.insert(key.clone()));

        sample.unserved_users = spread(&traits.unserved(), MOST_UNSERVED)
            .into_iter()
            .cloned()
            .collect();
        for names in [
            &mut sample.unserved_groups,
            &mut sample.doubtful_netgroups,
            &mut sample.netgroup_spellings,
        ] {
            names.sort();
            names.dedup();
            *names = spread(names, MOST_UNSERVED).into_iter().cloned().collect();
        }
        sample
    }
}

/// The uids that are next to one of these, and not among them. A user whom we lack often has one.
fn gaps(mut uids: Vec<u32>) -> Vec<u32> {
    uids.sort_unstable();
    let neighbours = uids
        .iter()
        .flat_map(|uid| [uid.saturating_sub(1), uid.saturating_add(1)]);
    let mut gaps =
        Vec::from_iter(neighbours.filter(|uid| *uid != 0 && uids.binary_search(uid).is_err()));
    gaps.dedup();
    gaps
}
