//! FreeIPA's netgroups, whose members are DNs. They are spelled out as sssd does: a triple for each
//! pair of a host and a user, with `-` where the netgroup has no host or no user.

use std::collections::BTreeSet;

use foldhash::{HashMap, HashSet};

use crate::entries::{Entries, EntryKind, Object, ObjectClass, Packed, Terms};
use crate::kinds::objects::Objects;
use crate::merge::{merged_key, own_key};
use crate::packed::SourceId;
use crate::tables::findings::Findings;
use crate::text::printable;

/// A netgroup with more pairs than this lists its hosts and its users apart.
const MAX_PAIRS: usize = 100_000;
/// The longest name of a host, a user or a domain. Three of them fit in one member.
const MAX_FIELD: usize = 255;
/// Matches no host and no user.
const NONE: &[u8] = b"-";

/// A netgroup, with its members as a netgroup file has them.
pub(super) struct Spelled<'a> {
    pub entry: Packed<'a>,
    pub name: &'a [u8],
    pub members: Vec<u8>,
}

/// Each of FreeIPA's netgroups, and one for each host group that the source has given a NIS domain.
pub(super) fn spell_out<'a>(entries: &'a Entries, findings: &mut Findings) -> Vec<Spelled<'a>> {
    let kinds = [EntryKind::Netgroup, EntryKind::Host];
    let objects = Objects::of(&Vec::from_iter(
        kinds.into_iter().flat_map(|it| entries.of_kind(it)),
    ));
    let netgroups = || objects.of_class(ObjectClass::Netgroup);
    let named = netgroups().flat_map(|(entry, netgroup)| account_dns(entry.source(), netgroup));
    let accounts = Accounts::below(entries, named.collect());

    let mut spelled = Vec::new();
    for (entry, netgroup) in netgroups() {
        let source = entry.source();
        let mut hosts = hosts_at(&objects, source, netgroup.values("memberHost"));
        hosts.extend(netgroup.values("externalHost"));
        let nested = netgroup.values("member").iter().filter_map(|dn| {
            let member = objects.get(source, dn)?;
            member
                .value("cn")
                .filter(|_| member.class == ObjectClass::Netgroup)
        });
        let members = Members {
            hosts,
            users: accounts.users_at(account_dns(source, netgroup)),
            nested: nested.collect(),
        };
        spelled.push(members.spell(entry, netgroup, findings));
    }
    for (entry, group) in objects.of_class(ObjectClass::HostGroup) {
        if group.value("nisDomainName").is_some() {
            let members = Members {
                hosts: hosts_at(&objects, entry.source(), group.values("member")),
                ..Members::default()
            };
            // The reports on hosts belong to the kinds that are made whole from them.
            spelled.push(members.spell(entry, group, &mut Findings::default()));
        }
    }
    spelled
}

/// Whether a netgroup holds, at any depth, an account whose name or members have changed.
pub(super) fn holds_any(entries: &Entries, before: &[Packed], after: &[Packed]) -> bool {
    if entries
        .matching(&Terms::of_netgroups_naming([Terms::ANY_ACCOUNT]))
        .is_empty()
    {
        return false;
    }
    let [before, after] = [before, after].map(|accounts| {
        let mut essence = HashSet::default();
        for &entry in accounts {
            essence
                .extend(Account::of(entry).map(|it| (entry.source(), entry.normalised_dn(), it)));
        }
        essence
    });
    let changed = before.symmetric_difference(&after);
    let mut level = Vec::from_iter(changed.map(|&(source, dn, _)| (source, dn)));
    let mut met = HashSet::from_iter(level.iter().copied());
    // A search finds a few entries too many, which costs only a needless rebuild.
    while !level.is_empty() {
        let own_dns = level.iter().filter_map(|&(source, dn)| own_key(source, dn));
        if !entries
            .matching(&Terms::of_netgroups_naming(own_dns))
            .is_empty()
        {
            return true;
        }
        let holders = entries.holding(&Terms::of(level.iter().map(|&(_, dn)| dn)));
        level = Vec::from_iter(holders.iter().map(|it| (it.source(), it.normalised_dn())));
        level.retain(|&holder| met.insert(holder));
    }
    false
}

/// The users and groups that a netgroup names, by their DNs in the merge.
fn account_dns(source: SourceId, netgroup: &Object) -> Vec<Vec<u8>> {
    let dns = netgroup.values("memberUser").iter();
    dns.map(|dn| merged_key(source, dn).into_owned()).collect()
}

/// The names of the hosts at these DNs, and of those in the host groups there.
fn hosts_at<'a>(objects: &Objects<'a>, source: SourceId, dns: &[&'a [u8]]) -> BTreeSet<&'a [u8]> {
    let below = objects.below(source, dns).into_iter();
    below.filter_map(|host| host.value("fqdn")).collect()
}

/// All that a netgroup takes from a user or a group.
#[derive(PartialEq, Eq, Hash)]
enum Account<'a> {
    /// The directory's name, which sssd lists even where an ID view gives another.
    User(&'a [u8]),
    /// The DNs of the members.
    Group(Vec<&'a [u8]>),
}

impl<'a> Account<'a> {
    fn of(entry: Packed<'a>) -> Option<Self> {
        match entry.kind() {
            EntryKind::User => entry
                .user()
                .map(|it| Self::User(it.original_name.unwrap_or(it.name))),
            EntryKind::Group => entry.group().map(|it| Self::Group(it.member_dns)),
            _ => None,
        }
    }
}

/// The accounts at each DN. One entry of a directory may be both a user and a group.
struct Accounts<'a>(HashMap<&'a [u8], Vec<Account<'a>>>);

impl<'a> Accounts<'a> {
    /// Those at these DNs, and their members at any depth. It makes one search for each level.
    fn below(entries: &'a Entries, dns: Vec<Vec<u8>>) -> Self {
        let mut found: HashMap<_, Vec<_>> = HashMap::default();
        let mut level = HashSet::from_iter(dns.iter().map(Vec::as_slice));
        while !level.is_empty() {
            let mut next = HashSet::default();
            for entry in entries.matching(&Terms::of(level.iter().copied())) {
                let dn = entry.normalised_dn();
                if level.contains(dn)
                    && let Some(account) = Account::of(entry)
                {
                    if let Account::Group(members) = &account {
                        next.extend(members);
                    }
                    found.entry(dn).or_default().push(account);
                }
            }
            next.retain(|dn| !found.contains_key(dn));
            level = next;
        }
        Self(found)
    }

    /// The names of the users at these DNs, and of those in the groups there.
    fn users_at(&self, dns: Vec<Vec<u8>>) -> BTreeSet<&'a [u8]> {
        let mut unvisited = Vec::from_iter(dns.iter().map(Vec::as_slice));
        let mut met = HashSet::default();
        let mut users = BTreeSet::new();
        while let Some(dn) = unvisited.pop() {
            if !met.insert(dn) {
                continue;
            }
            for account in self.0.get(dn).into_iter().flatten() {
                match account {
                    Account::User(name) => _ = users.insert(*name),
                    Account::Group(members) => unvisited.extend(members),
                }
            }
        }
        users
    }
}

#[derive(Default)]
struct Members<'a> {
    hosts: BTreeSet<&'a [u8]>,
    users: BTreeSet<&'a [u8]>,
    /// The names of other netgroups.
    nested: BTreeSet<&'a [u8]>,
}

impl Members<'_> {
    fn spell<'a>(
        mut self,
        entry: Packed<'a>,
        netgroup: &Object<'a>,
        findings: &mut Findings,
    ) -> Spelled<'a> {
        let mut is_usable = |name: &&[u8]| {
            let is_plain = is_plain(name);
            if !is_plain {
                let name = printable(name);
                let reason =
                    format!("\"{name:.100}\" cannot stand in a netgroup; rename or remove it");
                findings.report(entry, reason);
            }
            is_plain
        };
        for names in [&mut self.hosts, &mut self.users, &mut self.nested] {
            names.retain(&mut is_usable);
        }
        let domain = netgroup.value("nisDomainName");
        if domain.is_some_and(|domain| !is_usable(&domain)) {
            self.hosts.clear();
            self.users.clear();
        }

        let mut members = Vec::new();
        let mut add = |host: &[u8], user: &[u8]| {
            let fields = [host, user, domain.unwrap_or_default()].join(&b',');
            members.extend([b"(", &fields[..], b") "].concat());
        };
        let pairs = self.hosts.len().saturating_mul(self.users.len());
        if (1..=MAX_PAIRS).contains(&pairs) {
            for user in &self.users {
                self.hosts.iter().for_each(|host| add(host, user));
            }
        } else {
            self.hosts.iter().for_each(|host| add(host, NONE));
            self.users.iter().for_each(|user| add(NONE, user));
        }
        if pairs > MAX_PAIRS {
            let reason = format!(
                "it pairs hosts and users in over {MAX_PAIRS} ways, so they are listed apart and no pair matches; \
                 keep hosts and users in separate netgroups"
            );
            findings.report(entry, reason);
        }
        members.extend(Vec::from_iter(self.nested).join(&b' '));
        Spelled {
            entry,
            name: netgroup.value("cn").unwrap_or_default(),
            members,
        }
    }
}

/// Whether a name stays one name in a netgroup. An empty one would match everything.
fn is_plain(name: &[u8]) -> bool {
    let is_syntax = |byte: &u8| *byte <= b' ' || b"(),".contains(byte);
    (1..=MAX_FIELD).contains(&name.len()) && !name.iter().any(is_syntax)
}
