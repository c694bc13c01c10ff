//! The trial that `enable` makes before it edits anything: it compares a sample of users on the
//! node as it is with the node as it will be.

use std::collections::HashSet;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use nsswarm_core::config::Config;
use nsswarm_core::{Edition, Role};
use nsswarm_host::nss::{Module, User};
use nsswarm_host::nsswitch::edit::LastEdit;
use nsswarm_host::nsswitch::{NETWORK_SERVICES, Nsswitch, WARM};
use nsswarm_proto::old_tool::OldTool;
use nsswarm_proto::{Key, Table};

use super::difference::{Database, Field};
use super::fields::shared_ids;
use super::keys::Keys;
use super::logins::{Logins, Node};
use super::other::Other;
use super::progress::Progress;
use super::sample::Sample;
use super::{
    Comparison, Difference, Lookup, NO_SUCH_NAME, Reason, Summary, caches, causes, spread,
};
use crate::pam::test_stacks::Variant;
use crate::pam::{Plan, Stacks};
use crate::probe::{OutOfTime, Probe};
use crate::{autofs, sshd};

const TIME_LIMIT: Duration = Duration::from_secs(45);
/// The time for the old tool's first lookup.
const FIRST_ANSWER: Duration = Duration::from_secs(15);
/// The most lookups a second that the old tool gets. It gets one at a time.
const RATE: u32 = 500;
/// At least this many users are tried through every PAM service.
const THROUGH_EVERY_SERVICE: usize = 5;
const MOST_GROUPS: usize = 100;
const MOST_RENAMED_GROUPS: usize = 5;
/// To name a group, sssd may fetch each of its members. So these bound the members of one group
/// that it is asked for, and of all together.
const LARGEST_GROUP: usize = 100;
const MOST_MEMBERS: usize = 1000;
const MOST_NETGROUPS: usize = 30;

/// What `enable` is about to do.
pub struct Proposal<'a> {
    pub edition: &'a Edition,
    pub config: Option<&'a Config>,
    pub nsswitch: &'a LastEdit,
    /// `None` if the PAM stacks are to stay as they are.
    pub plan: Option<&'a Plan>,
    pub keep_fallback: bool,
}

pub enum Trial {
    /// Why there is no old tool to compare with.
    NothingToAsk(String),
    /// Its `differences` are those by which a user would gain or lose something.
    Made(Box<Summary>),
}

pub fn run(proposal: &Proposal) -> Result<Trial> {
    let deadline = Some(Instant::now() + TIME_LIMIT);
    let present = Nsswitch::load()?;
    let tools = old_tools(&proposal.nsswitch.before, &present);
    if tools.is_empty() {
        return Ok(Trial::NothingToAsk(
            "this node asks neither sssd, nslcd nor NIS for users".into(),
        ));
    }
    let named = Vec::from_iter(tools.iter().map(|tool| tool.service())).join(" or ");
    let mut services = Vec::new();
    for tool in tools {
        match answers(tool) {
            Ok(true) => services.push(tool.service()),
            Ok(false) => {}
            // It may be failing over, and about to answer.
            Err(error) if is_up_for_us(proposal) => return Err(error.context(tool.service())),
            Err(_) => {}
        }
    }
    if services.is_empty() {
        return Ok(Trial::NothingToAsk(format!("{named} does not answer")));
    }

    let mut comparison = start(proposal, &present, &services, deadline)?;
    let sample = Sample::choose(
        proposal.edition,
        proposal.config,
        &services,
        &mut comparison,
    );
    let mut users = Vec::new();
    let mut result = comparison.sampled_users(&sample, &mut users);
    let has_met_every_kind = result.is_ok() || comparison.summary.users >= sample.count_by_traits;
    if result.is_ok() {
        result = comparison.other_services_groups_and_maps(proposal, &sample, &users, deadline);
    }
    match result {
        Err(error) if !error.is::<OutOfTime>() => return Err(error),
        Err(_) => comparison.cannot_compare("some accounts or maps", "the time ran out"),
        Ok(()) => {}
    }

    // An old tool that is offline, or has no directory, lacks every user who is not in its cache.
    let is_ours_alone = |found: &Difference| {
        (found.database, found.field, &found.other) == (Database::Passwd, Field::Entry, &None)
            && found.reason != Some(Reason::Site)
    };
    let differences = &mut comparison.summary.differences;
    let lacking = differences
        .iter()
        .filter(|found| is_ours_alone(found))
        .count();
    let is_offline = sample.is_directory_down && !is_up_for_us(proposal);
    if lacking > 0 && users.is_empty() && (is_offline || !sample.has_old_directory) {
        return Ok(Trial::NothingToAsk(format!(
            "{named} has no directory that answers"
        )));
    }
    if lacking > 0 && is_offline {
        differences.retain(|found| !is_ours_alone(found));
        let cause = format!("the directory is down, and the cache of {named} lacks them");
        comparison.cannot_compare(&format!("{lacking} users"), cause);
    }
    let mut summary = comparison.finish();
    if !has_met_every_kind && summary.differences.is_empty() {
        bail!(
            "{named} answered for only {} users in {} s",
            summary.users,
            TIME_LIMIT.as_secs()
        );
    }
    causes::assign(&mut summary, proposal.config, &sample);
    Ok(Trial::Made(Box::new(summary)))
}

/// Whether our daemon reaches the directory now. That of a bundle node cannot tell.
fn is_up_for_us(proposal: &Proposal) -> bool {
    let reads_directory = proposal
        .config
        .is_some_and(|config| config.role() != Role::Node);
    let user = proposal.edition.snapshot.records(Table::Users).next();
    reads_directory && caches::refresh_ours(user.map(|user| user.name()))
}

/// The tools that gave this node its users. On a node that is switched already, one may still have
/// a say through PAM.
fn old_tools(before: &Nsswitch, present: &Nsswitch) -> Vec<OldTool> {
    let stacks = Stacks::load().ok().filter(|_| present.names_warm());
    let is_in_use = |tool: &OldTool| {
        before.reaches_here("passwd", tool.service())
            || stacks
                .as_ref()
                .zip(tool.pam_module())
                .is_some_and(|(stacks, module)| stacks.has_module(module))
    };
    OldTool::ALL.into_iter().filter(is_in_use).collect()
}

/// False if the tool is stopped, or says that it is unavailable. It fails if the tool is silent.
fn answers(tool: OldTool) -> Result<bool> {
    // On RHEL and its kin, the module of an sssd that is stopped says "not found".
    if tool == OldTool::Sssd && UnixStream::connect("/var/lib/sss/pipes/nss").is_err() {
        return Ok(false);
    }
    if Module::load(tool.service()).is_err() {
        return Ok(false);
    }
    let mut probe = Probe::of_module(tool.service(), Some(Instant::now() + FIRST_ANSWER))?;
    match probe.get::<User>(Key::Name(NO_SUCH_NAME)) {
        Err(error) if error.is::<OutOfTime>() => Err(error),
        answer => Ok(answer.is_ok()),
    }
}

fn start(
    proposal: &Proposal,
    present: &Nsswitch,
    services: &[&str],
    deadline: Option<Instant>,
) -> Result<Comparison> {
    let old = Node {
        nsswitch: present,
        stacks: Variant::Present,
    };
    let new = Node {
        nsswitch: &proposal.nsswitch.after,
        stacks: proposal.plan.map_or(Variant::Present, Variant::Planned),
    };
    let comparison = |warm, other| {
        let other = Other::new(other, services, RATE);
        Comparison::new(services, proposal.edition, warm, other, would_be_noticed)
    };
    let old_probe = match old.probe(&Stacks::default(), deadline) {
        Ok(probe) => probe,
        // A container may not make a mount namespace. The two modules can still be compared.
        Err(error) => {
            let other = Probe::of_module(services[0], deadline)?;
            let mut comparison = comparison(Probe::of_module(WARM, deadline)?, other);
            comparison.cannot_compare("logins, SSH keys and automount lines", error);
            return Ok(comparison);
        }
    };
    let mut comparison = comparison(new.probe(&Stacks::default(), deadline)?, old_probe);
    let mut keys = None;
    if proposal.config.is_some_and(sshd::would_take_over) || sshd::old_key_command()?.is_none() {
        keys = Keys::of_host(services.contains(&"sss"))?;
    }
    comparison.set_logins(Logins::new(old, new, keys, deadline)?);
    Ok(comparison)
}

impl Comparison {
    /// Compares the users of the sample, and adds those whom the old node has to `users`.
    fn sampled_users(&mut self, sample: &Sample, users: &mut Vec<User>) -> Result<()> {
        let shared_uids = shared_ids(&self.served, Table::Users);
        let mut progress = Progress::start(sample.users.len());
        let mut done = HashSet::new();
        for key in &sample.users {
            progress.advance();
            let Some(name) = self.name_of(key)?.filter(|name| done.insert(name.clone())) else {
                continue;
            };
            let uid = self.served.named(Table::Users, &name).map(|user| user.id());
            let is_shared = uid.is_some_and(|uid| shared_uids.contains(&uid));
            let is_local = self.local::<User>(&name).is_some();
            // All local accounts are compared later.
            if is_local && uid.is_none() {
                continue;
            }
            self.settle(Lookup(Database::Passwd, &name), |this| {
                this.user(&name, is_shared)
            })?;
            self.summary.users += 1;
            if !is_local {
                users.extend(self.other.get(Key::Name(&name))?);
            }
        }
        Ok(())
    }

    /// What is compared while there is time, the weightiest first.
    fn other_services_groups_and_maps(
        &mut self,
        proposal: &Proposal,
        sample: &Sample,
        users: &[User],
        deadline: Option<Instant>,
    ) -> Result<()> {
        self.other_logins(sample, THROUGH_EVERY_SERVICE)?;
        if let (Some(config), true) = (proposal.config, self.logins.is_some()) {
            self.automount(
                &Vec::new(),
                &autofs::planned(config, proposal.keep_fallback)?,
                deadline,
            )?;
            let (edition, edit) = (proposal.edition, proposal.nsswitch);
            self.sudo_rules(edition, config, edit, sample, deadline)?;
            self.subids(edition, config, &edit.before, sample, deadline)?;
        }
        self.local_users()?;
        self.group_names(users, &sample.renamed_gids)?;

        self.spellings(sample)?;
        // A node that asks no network service for netgroups has no use for them today.
        let has_netgroups =
            |service: &&str| proposal.nsswitch.before.reaches_here("netgroup", service);
        if NETWORK_SERVICES.iter().any(has_netgroups) {
            self.sampled_netgroups(sample)?;
        }
        Ok(())
    }

    fn sampled_netgroups(&mut self, sample: &Sample) -> Result<()> {
        let served = self.served.records(Table::Netgroups);
        let served = Vec::from_iter(served.map(|netgroup| netgroup.name().to_vec()));
        for names in [&served, &sample.doubtful_netgroups] {
            for name in spread(names, MOST_NETGROUPS) {
                self.settle(Lookup(Database::Netgroup, name), |this| this.netgroup(name))?;
                self.summary.netgroups += 1;
            }
        }
        Ok(())
    }

    /// Compares the names of groups, by which sudoers and sshd's AllowGroups go: a few of those that
    /// seem to be `renamed`, and the small groups of these users.
    fn group_names(&mut self, users: &[User], renamed: &[u32]) -> Result<()> {
        let served = Arc::clone(&self.served);
        let group_of = |gid| served.find(Table::Groups, Key::Id(gid));
        let size_of = |gid| {
            group_of(gid)
                .and_then(|it| it.group().ok())
                .map_or(0, |it| it.members().len())
        };
        let mut gids = renamed.to_vec();
        gids.sort_by_key(|&gid| size_of(gid));
        gids.truncate(MOST_RENAMED_GROUPS);
        let mut members = 0;
        for user in users {
            let list = served.named(Table::Members, &user.name);
            for gid in list.iter().flat_map(|list| list.gids()).chain([user.gid]) {
                let size = size_of(gid);
                let is_affordable = size <= LARGEST_GROUP && members + size <= MOST_MEMBERS;
                if is_affordable && gids.len() < MOST_GROUPS && !gids.contains(&gid) {
                    members += size;
                    gids.push(gid);
                }
            }
        }
        let shared_gids = shared_ids(&served, Table::Groups);
        for gid in gids {
            let name = group_of(gid).map_or(gid.to_string().into_bytes(), |it| it.name().to_vec());
            self.settle(Lookup(Database::Group, &name), |this| {
                this.group_name(gid, shared_gids.contains(&gid))
            })?;
            self.summary.groups += 1;
        }
        Ok(())
    }
}

/// Whether some user would gain or lose a login, an id, a group, a home, a shell or a key by it.
fn would_be_noticed(found: &Difference) -> bool {
    let (ours, theirs) = (found.warm.as_deref(), found.other.as_deref());
    match (found.database, found.field, found.reason) {
        (_, _, Some(Reason::Blocked | Reason::Disabled | Reason::Barred)) => false,
        (_, _, Some(Reason::Site | Reason::OldId)) => false,
        // root needs no group.
        (Database::Initgroups, _, _) => found.key != "root",
        (_, _, Some(Reason::Spelling | Reason::SharedId | Reason::LocalCopy)) => false,
        (_, Field::Password | Field::Gecos, _) => false,
        // An empty field means /bin/sh.
        (_, Field::Shell, _) => ![ours, theirs]
            .iter()
            .all(|shell| matches!(shell, Some("" | "/bin/sh"))),
        // Few type a name with its domain, or a second name. Some type theirs in another letter case.
        (_, Field::Spelling, _) => found.is_of_letter_case(),
        // A gid that gains a name gives nobody a group.
        (Database::Group, Field::Entry, _) => theirs.is_some(),
        // What the dates come to today shows in the logins.
        (Database::Shadow, field, _) => field == Field::LoginPassword,
        _ => true,
    }
}
