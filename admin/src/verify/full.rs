//! `nsswarm verify`: compares all that nsswarm serves with what one other NSS module has.

use std::collections::{BTreeSet, HashSet};
use std::num::NonZeroUsize;
use std::sync::Arc;

use anyhow::Result;
use nsswarm_core::access::Facts;
use nsswarm_core::config::Config;
use nsswarm_core::{AccountKey, Edition};
use nsswarm_host::nss::{Group, Module, User};
use nsswarm_host::nsswitch::edit::LastEdit;
use nsswarm_host::nsswitch::{Nsswitch, WARM};
use nsswarm_proto::{Key, Table};

use super::difference::Database;
use super::fields::shared_ids;
use super::keys::Keys;
use super::logins::{Logins, Node};
use super::other::Other;
use super::progress::Progress;
use super::sample::Sample;
use super::{Comparison, Difference, Lookup, NO_SUCH_NAME, Summary, causes, spread};
use crate::pam::Plan;
use crate::pam::test_stacks::Variant;
use crate::probe::Probe;
use crate::{autofs, client, nsswitch};

/// At least this many users are tried through every PAM service.
const THROUGH_EVERY_SERVICE: usize = 50;

pub struct Options<'a> {
    /// The other module's name in nsswitch.conf.
    pub service: &'a str,
    /// The most lookups a second that it gets, or 0.
    pub rate: u32,
    /// The most users, groups and netgroups that are compared.
    pub sample: Option<NonZeroUsize>,
    /// `None` if the caller cannot read it.
    pub config: Option<&'a Config>,
}

pub fn compare(options: &Options) -> Result<Summary> {
    let services = [options.service];
    let mut other = Other::new(
        Probe::of_module(options.service, None)?,
        &services,
        options.rate,
    );
    Module::warm()?.any_user()?;
    // A service that is down is given up at once.
    other.get::<Group>(Key::Name(NO_SUCH_NAME))?;
    let edition = client::edition()?;
    let is_unintended = |difference: &Difference| difference.reason.is_none();
    let mut comparison = Comparison::new(
        &services,
        &edition,
        Probe::of_module(WARM, None)?,
        other,
        is_unintended,
    );
    if comparison.is_root {
        match logins(options, &edition) {
            Ok(logins) => comparison.set_logins(logins),
            Err(error) => comparison.cannot_compare("logins and SSH keys", error),
        }
    } else {
        comparison.cannot_compare("logins, SSH keys and automount lines", "that needs root");
    }
    let mut sample = match options.sample {
        None => Sample::choose(&edition, options.config, &services, &mut comparison),
        Some(_) => Sample::default(),
    };

    comparison.lookups(options, &edition, &mut sample)?;
    comparison.other_logins(&sample, THROUGH_EVERY_SERVICE)?;
    comparison.spellings(&sample)?;
    if let (Some(config), true) = (options.config, comparison.logins.is_some()) {
        if config.automount.is_some() {
            comparison.automount(&autofs::original()?, &autofs::planned(config, false)?, None)?;
        }
        let before = nsswitch::before_enable(&Nsswitch::load()?);
        let edit = LastEdit {
            before: asking(options.service, &before),
            after: asking(WARM, &before),
        };
        comparison.sudo_rules(&edition, config, &edit, &sample, None)?;
        comparison.subids(&edition, config, &edit.before, &sample, None)?;
    }
    let mut summary = comparison.finish();
    causes::assign(&mut summary, options.config, &sample);
    Ok(summary)
}

/// `file`, with only `files` and this service for accounts and netgroups.
fn asking(service: &str, file: &Nsswitch) -> Nsswitch {
    let databases = ["passwd", "group", "shadow", "netgroup"];
    let is_replaced = |own| own == "initgroups" || databases.contains(&own);
    let mut others = file.clone();
    others
        .lines
        .retain(|line| !line.database.is_some_and(is_replaced));
    let lines = databases.map(|database| format!("{database}: files {service}\n"));
    Nsswitch::parse(&[lines.concat().into_bytes(), others.to_bytes()].concat())
}

/// Logins on a node that asks only `files` and the other service, against one that asks nsswarm in
/// its place and has the stacks that `enable` would give it.
fn logins(options: &Options, edition: &Edition) -> Result<Logins> {
    let present = Nsswitch::load()?;

    let config = options.config.ok_or("nsswarm has no valid configuration");
    let plan = Plan::new(
        config,
        Facts::of(edition).as_ref(),
        &nsswitch::before_enable(&present),
    );
    let old = Node {
        nsswitch: &asking(options.service, &present),
        stacks: Variant::BeforeEnable,
    };
    let new = Node {
        nsswitch: &asking(WARM, &present),
        stacks: Variant::Planned(&plan),
    };
    Logins::new(old, new, Keys::of_host(options.service == "sss")?, None)
}

impl Comparison {
    /// Compares users, groups and netgroups. With `--sample`, its users become those of `sample`.
    fn lookups(&mut self, options: &Options, edition: &Edition, sample: &mut Sample) -> Result<()> {
        let most = options.sample.map_or(usize::MAX, NonZeroUsize::get);
        let all_users = self.warm.list::<User>()?;
        let all_groups = self.warm.list::<Group>()?;
        // NSS has no way to list netgroups.
        let all_netgroups = edition.snapshot.records(Table::Netgroups);
        let all_netgroups = Vec::from_iter(all_netgroups.map(|netgroup| netgroup.name()));
        let users = spread(&all_users, most);
        let groups = spread(&all_groups, most);
        let netgroups = spread(&all_netgroups, most);
        let count = users.len() + groups.len() + netgroups.len();
        self.summary.users = users.len();
        self.summary.groups = groups.len();
        self.summary.netgroups = netgroups.len();
        self.summary.sampled = count < all_users.len() + all_groups.len() + all_netgroups.len();
        if options.sample.is_some() {
            sample.users =
                Vec::from_iter(users.iter().map(|user| AccountKey::User(user.name.clone())));
        }
        let mut progress = Progress::start(count);

        // Groups come first, since looking users up changes sssd's member lists. But it finds a group
        // that holds anything other than accounts only through its members' group lists, so a group
        // that differs is judged after the users.
        let shared_gids = shared_ids(&edition.snapshot, Table::Groups);
        let mut doubtful = Vec::new();
        for &group in &groups {
            let is_shared = shared_gids.contains(&group.gid);
            match self.file_if_harmless(|this| this.group(group, is_shared)) {
                true => progress.advance(),
                false => doubtful.push((group, is_shared)),
            }
        }
        let shared_uids = shared_ids(&edition.snapshot, Table::Users);
        for user in &users {
            let is_shared = shared_uids.contains(&user.uid);
            self.settle(Lookup(Database::Passwd, &user.name), |this| {
                this.user(&user.name, is_shared)
            })?;
            progress.advance();
        }
        for (group, is_shared) in doubtful {
            self.settle(Lookup(Database::Group, &group.name), |this| {
                this.group(group, is_shared)
            })?;
            progress.advance();
        }
        for name in netgroups {
            self.settle(Lookup(Database::Netgroup, name), |this| this.netgroup(name))?;
            progress.advance();
        }

        if !self.summary.sampled {
            self.summary.enumerated_users = self.only_theirs(&all_users)?;
            self.summary.enumerated_groups = self.only_theirs(&all_groups)?;
            self.unserved_accounts(sample)?;
        }
        let named_gids = HashSet::<u32>::from_iter(all_groups.iter().map(|group| group.gid));
        for gid in BTreeSet::from_iter(users.iter().map(|user| user.gid)) {
            if !named_gids.contains(&gid) {
                self.settle(
                    Lookup(Database::Group, gid.to_string().as_bytes()),
                    |this| this.primary_group(gid),
                )?;
            }
        }
        self.local_users()
    }

    /// Asks the other side for accounts that it does not enumerate, and that we may lack.
    fn unserved_accounts(&mut self, sample: &Sample) -> Result<()> {
        if !self.summary.enumerated_users {
            let mut names = BTreeSet::new();
            for key in sample.users.iter().chain(&sample.unserved_users) {
                names.extend(self.name_of(key)?);
            }
            for name in &names {
                self.settle(Lookup(Database::Passwd, name), |this| {
                    this.skipped::<User>(name)
                })?;
            }
        }
        if !self.summary.enumerated_groups {
            for name in &sample.unserved_groups {
                self.settle(Lookup(Database::Group, name), |this| {
                    this.skipped::<Group>(name)
                })?;
            }
        }
        let served = Arc::clone(&self.served);
        let is_unserved = |name: &&Vec<u8>| served.named(Table::Netgroups, name).is_none();
        for name in sample.doubtful_netgroups.iter().filter(is_unserved) {
            self.settle(Lookup(Database::Netgroup, name), |this| this.netgroup(name))?;
        }
        Ok(())
    }
}
