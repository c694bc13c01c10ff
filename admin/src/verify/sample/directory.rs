//! Surveys the old tool's directories for the traits that only they show, and for the accounts that
//! nsswarm does not serve.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use foldhash::HashMap;
use nsswarm_core::config::{Accounts, Config, Ldap, Source};
use nsswarm_core::entries::EntryKind;
use nsswarm_core::{Failure, Fault, Payload};
use nsswarm_proto::Table;
use nsswarm_source::ldap::survey::{Listing, Survey, Surveyed};
use tokio::runtime::{Builder, Runtime};
use tokio::time::timeout;

use super::old_tool::OldSettings;
use super::traits::{Traits, hash};
use super::{Sample, groups, users};

const TIME_TO_CONNECT: Duration = Duration::from_secs(8);
/// The time for all searches. The entries that have come by then are used.
const TIME_LIMIT: Duration = Duration::from_secs(25);
/// The values of these sort entries into kinds, whether or not a setting names them.
const TELLING: [&str; 4] = [
    "objectClass",
    "userAccountControl",
    "groupType",
    "nsAccountLock",
];

/// Surveys each directory of the old tool, or else ours. An error says what may have been missed.
pub(super) fn survey(
    config: Option<&Config>,
    old: &OldSettings,
    traits: &mut Traits,
    sample: &mut Sample,
) -> Result<()> {
    let deadline = Instant::now() + TIME_LIMIT;
    let mut directories = Vec::from_iter(&old.directories);
    if directories.is_empty() {
        directories.extend(config);
    }
    let runtime = Builder::new_current_thread().enable_all().build()?;
    let mut result = Ok(());
    let with_sources = |config| Config::directories(config).map(move |source| (config, source));
    for (directory, source) in directories.into_iter().flat_map(with_sources) {
        let Source::Ldap(ldap) = &source.kind else {
            continue;
        };
        let ldap = with_our_credentials(ldap, config);
        let connected = runtime.block_on(async {
            timeout(TIME_TO_CONNECT, Survey::connect(&ldap, source, directory)).await
        });
        match connected.unwrap_or(Err(Failure::busy("the directory does not answer"))) {
            Ok(survey) => {
                let mut surveyor = Surveyor {
                    survey,
                    runtime: &runtime,
                    deadline,
                    is_complete: true,
                    accounts: &source.accounts,
                    old,
                };
                result = result.and(surveyor.run(traits, sample));
            }
            Err(failure) => {
                sample.is_directory_down |= failure.fault < Fault::Rejected;
                result = Err(anyhow!(failure));
            }
        }
    }
    // A name lookup may still be under way.
    runtime.shutdown_background();
    result
}

/// The old tool's searches. On the same servers they are made with our connection settings, which
/// are known to work: a refused bind could count towards a lockout.
fn with_our_credentials(theirs: &Ldap, config: Option<&Config>) -> Ldap {
    let mut alike = Vec::new();
    for source in config.into_iter().flat_map(Config::directories) {
        if let Source::Ldap(ours) = &source.kind
            && (&ours.servers, &ours.domain) == (&theirs.servers, &theirs.domain)
        {
            alike.push(ours);
        }
    }
    let closest = alike
        .into_iter()
        .min_by_key(|it| it.bind_dn != theirs.bind_dn);
    let Some(ours) = closest else {
        return theirs.clone();
    };
    let mut ldap = Ldap::clone(ours);
    ldap.ipa = theirs.ipa.clone();
    ldap.base.clone_from(&theirs.base);
    ldap.schema = theirs.schema;
    ldap.users = theirs.users.clone();
    ldap.groups = theirs.groups.clone();
    ldap.netgroups = theirs.netgroups.clone();
    ldap
}

/// The survey of one directory.
pub(super) struct Surveyor<'a> {
    survey: Survey,
    runtime: &'a Runtime,
    deadline: Instant,
    is_complete: bool,
    /// How the old tool spells the names.
    pub accounts: &'a Accounts,
    pub old: &'a OldSettings,
}

/// Which attributes the entries have that the old tool's search finds.
#[derive(Default)]
pub(super) struct Types {
    /// Each set of attributes that some entry has, by its hash.
    sets: HashMap<u64, BTreeSet<String>>,
    /// The hash of each entry's set, by its DN.
    pub by_dn: HashMap<Vec<u8>, u64>,
    all: BTreeSet<String>,
}

impl Types {
    /// Those whose values are worth fetching. `more` are, if any entry has them.
    pub(super) fn telling(&self, more: &[&str], old: &OldSettings) -> Vec<String> {
        let is_telling = |name: &&String| {
            let mut usual = TELLING.iter().chain(more);
            usual.any(|usual| usual.eq_ignore_ascii_case(name)) || old.mentions(name.as_bytes())
        };
        self.all.iter().filter(is_telling).cloned().collect()
    }

    /// Each attribute of any entry, and whether this set has it.
    pub(super) fn presence(&self, set: u64) -> impl Iterator<Item = (&String, bool)> {
        let own = &self.sets[&set];
        self.all.iter().map(move |name| (name, own.contains(name)))
    }
}

impl Surveyor<'_> {
    fn run(&mut self, traits: &mut Traits, sample: &mut Sample) -> Result<()> {
        let users = users::survey(self, traits, sample);
        groups::survey(self, &users, traits, sample);
        self.netgroups(traits.snapshot, sample);
        ensure!(
            self.is_complete,
            "the directory did not list them all in time"
        );
        Ok(())
    }

    fn netgroups(&mut self, snapshot: &Payload, sample: &mut Sample) {
        let types = self.types(EntryKind::Netgroup);
        self.list(EntryKind::Netgroup, Listing::Values(&[]), |entry| {
            let names = entry.names.iter().map(|name| name.to_vec());
            let (served, unserved): (Vec<_>, Vec<_>) =
                names.partition(|name| snapshot.named(Table::Netgroups, name).is_some());
            match (served.first(), types.by_dn.contains_key(&entry.dn)) {
                (Some(_), true) => sample.netgroup_spellings.extend(unserved),
                (Some(name), false) => sample.doubtful_netgroups.push(name.clone()),
                (None, _) => sample
                    .doubtful_netgroups
                    .extend(unserved.into_iter().next()),
            }
        });
    }

    /// Each search leaves most of the time to those after it.
    pub(super) fn list(
        &mut self,
        kind: EntryKind,
        listing: Listing,
        each: impl FnMut(Surveyed) + Send,
    ) {
        let patience = self
            .deadline
            .saturating_duration_since(Instant::now())
            .mul_f64(0.4);
        let list = self.survey.list(kind, listing, each);
        let result = self
            .runtime
            .block_on(async { timeout(patience, list).await });
        self.is_complete &= matches!(result, Ok(Ok(())));
    }

    pub(super) fn types(&mut self, kind: EntryKind) -> Types {
        let mut types = Types::default();
        let was_complete = self.is_complete;
        self.list(kind, Listing::Types, |entry| {
            let set = entry.record.names().map(hash).fold(0, u64::wrapping_add);
            types.by_dn.insert(entry.dn, set);
            types.sets.entry(set).or_insert_with(|| {
                let names = entry.record.names().map(String::from_utf8_lossy);
                names
                    .filter(|name| !name.contains(";range="))
                    .map(String::from)
                    .collect()
            });
        });
        // This listing fails at its end if a group has so many members that they come in ranges.
        self.is_complete = was_complete;
        types.all = types.sets.values().flatten().cloned().collect();
        types
    }
}
