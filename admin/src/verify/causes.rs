//! Gives each difference its likely cause, and the keys of the configuration that would mend it.

use nsswarm_core::Payload;
use nsswarm_core::config::{Accounts, Config, SearchScope, Source, SourceConfig};
use nsswarm_host::access;
use nsswarm_proto::login::{Refusal, Verdict};
use nsswarm_proto::{Key, Table};
use nsswarm_source::ldap::dn;

use super::difference::{Database, Field};
use super::sample::Sample;
use super::{Cause, Difference, Reason, Summary};

/// A cause, and its cure.
type Words = (&'static str, &'static str);

struct Evidence<'a> {
    /// Those that this node reads itself.
    directories: Vec<&'a SourceConfig>,
    sample: &'a Sample,
    snapshot: Option<Payload>,
}

pub(super) fn assign(summary: &mut Summary, config: Option<&Config>, sample: &Sample) {
    let evidence = Evidence {
        directories: config.into_iter().flat_map(Config::directories).collect(),
        sample,
        snapshot: crate::client::snapshot().ok(),
    };
    let unintended = summary
        .kept
        .iter_mut()
        .filter(|found| found.reason.is_none());
    for found in summary.differences.iter_mut().chain(unintended) {
        let (cause, cure) = evidence.explain(found);
        found.cause = Some(Cause { cause, cure });
    }
}

impl Evidence<'_> {
    fn explain(&self, found: &Difference) -> Words {
        match found.reason {
            Some(reason @ (Reason::Root | Reason::Unservable)) => {
                return (reason.explanation(), "change the entry in the directory");
            }
            Some(reason @ (Reason::Shadowed | Reason::IdTaken)) => {
                let cure = "give it another in the directory, or by an override in site.d";
                return (reason.explanation(), cure);
            }
            _ => {}
        }
        match (found.database, found.field) {
            (_, Field::Error) => ("the old tool fails", "see its log"),
            (Database::Passwd, Field::Entry) if found.warm.is_none() => self.missing_user(found),
            (Database::Passwd, Field::Entry) => (
                "nsswarm finds users whom the old tool does not",
                "narrow source.users.bases or source.users.filter, or see min_id, max_id and exclude_users under [accounts]",
            ),
            (Database::Passwd, Field::Spelling) if found.is_of_letter_case() => (
                "the old tool ignores the letter case of names",
                "set accounts.fold_case = true",
            ),
            (Database::Passwd, Field::Spelling) => (
                "the old tool knows another form of the name",
                "add that form to accounts.other_name_formats",
            ),
            (Database::Passwd, field) => self.user_field(field),
            (Database::Shadow, _) => (
                "the shadow records differ",
                "see accounts.shadow and source.users.attributes.password",
            ),
            (Database::Group, Field::Entry) if found.warm.is_none() => MISSING_GROUP,
            (Database::Group, Field::Entry) => EXTRA_GROUP,
            (Database::Group, Field::Name) => (
                "groups are named in another way",
                "see source.groups.attributes.name, and name_format, fold_case and replace_spaces under [accounts]",
            ),
            (Database::Group, Field::Gid) => (
                "gids come from another place",
                "see source.groups.attributes.gid, source.id_mapping and source.id_ranges",
            ),
            (Database::Initgroups, _) => self.group_list(found),
            (Database::Group, _) => MEMBERS,
            (Database::Netgroup, _) => (
                "the netgroups differ",
                "see source.netgroups.bases, source.netgroups.filter and source.netgroups.attributes",
            ),
            (Database::Login, _) => login(found),
            (Database::SshKeys, _) => (
                "the SSH keys differ",
                "see source.users.attributes.ssh_key, and what `nsswarm status` lists as skipped; nsswarm takes no key from a certificate, and gives none to a local account with another uid",
            ),
            (Database::Sudo, _) => (
                "sudo decides otherwise",
                "see source.sudo.bases, and the rules that `nsswarm status` says are withheld",
            ),
            (Database::Subids, _) => (
                "the subordinate ids differ",
                "see subids.first_uid, source.subids.bases, and the warnings of `nsswarm status`",
            ),
            (Database::Automount, _) => (
                "the automount maps differ",
                "see source.automount.bases and source.automount.filter, and what `nsswarm status` lists as skipped",
            ),
        }
    }

    fn missing_user(&self, found: &Difference) -> Words {
        let line = found.other.as_deref().unwrap_or_default();
        let mut ids = line
            .split(':')
            .skip(2)
            .take(2)
            .filter_map(|id| id.parse::<u32>().ok());
        let (uid, gid) = (
            ids.next().unwrap_or_default(),
            ids.next().unwrap_or_default(),
        );
        let is_out_of_bounds = |accounts: &Accounts| {
            let bounds = accounts.min_id..=accounts.max_id;
            uid < accounts.min_uid || !bounds.contains(&uid) || !bounds.contains(&gid)
        };
        let directories = || self.directories.iter();
        if uid == 0 || gid == 0 {
            return (
                Reason::Root.explanation(),
                "change the entry in the directory",
            );
        }
        if !self.directories.is_empty() && directories().all(|it| is_out_of_bounds(&it.accounts)) {
            return (
                "the bounds on ids leave users out",
                "widen accounts.min_id, accounts.min_uid or accounts.max_id",
            );
        }
        if directories().any(|it| it.accounts.exclude_users.contains(&found.key)) {
            return (
                "users are excluded by name",
                "take them out of accounts.exclude_users",
            );
        }
        if self.has(Table::Users, uid) {
            return self.user_field(Field::Name);
        }
        let entry = self.sample.entries.get(&found.raw_key);
        let scopes = Vec::from_iter(directories().filter_map(|it| SearchScope::of(&it.kind)));
        let is_outside = entry.is_some_and(|entry| {
            let holds_it = |base: &String| dn::is_under(&entry.dn, &dn::normal(base.as_bytes()));
            let misses_it =
                |it: &SearchScope| !it.bases.is_empty() && !it.bases.iter().any(holds_it);
            !scopes.is_empty() && scopes.iter().all(misses_it)
        });
        if is_outside {
            return (
                "users lie outside the bases that nsswarm searches",
                "add their container to source.users.bases; for another domain, add a [[source]], or pass --keep-fallback to `enable`",
            );
        }
        (
            "nsswarm does not find or does not take these users, and `nsswarm explain NAME` says why",
            "see source.users.filter and source.users.bases; for another domain or a trust, pass --keep-fallback to `enable`",
        )
    }

    fn user_field(&self, field: Field) -> Words {
        let mut kinds = self.directories.iter().map(|source| &source.kind);
        let maps_ids = kinds.any(|kind| matches!(kind, Source::Ldap(ldap) if ldap.id_mapping));
        match field {
            Field::Name => (
                "users are named in another way",
                "see source.users.attributes.name, and name_format and fold_case under [accounts]",
            ),
            Field::Uid if maps_ids => (
                "SIDs are mapped to other ids",
                "see source.id_ranges and source.id_mapping",
            ),
            Field::Uid => (
                "uids come from another place, or sssd has an override",
                "see source.users.attributes.uid, source.id_mapping, [source.ipa] and the overrides in site.d",
            ),
            Field::Gid => (
                "primary gids come from another place",
                "see source.users.attributes.gid, accounts.override_gid and accounts.private_groups",
            ),
            Field::Home => (
                "homes come from another place",
                "see source.users.attributes.home, accounts.default_home and accounts.override_home",
            ),
            Field::Shell => (
                "shells come from another place",
                "see source.users.attributes.shell, accounts.default_shell, accounts.override_shell and accounts.shell_map",
            ),
            _ => (
                "the gecos field comes from another attribute",
                "set source.users.attributes.gecos",
            ),
        }
    }

    fn group_list(&self, found: &Difference) -> Words {
        let only_theirs = found.other.iter().flat_map(|gids| gids.split(','));
        let mut only_theirs = only_theirs.filter_map(|gid| gid.parse().ok());
        if only_theirs.any(|gid| !self.has(Table::Groups, gid)) {
            MISSING_GROUP
        } else if found.other.is_some() {
            MEMBERS
        } else {
            EXTRA_GROUP
        }
    }

    fn has(&self, table: Table, id: u32) -> bool {
        let snapshot = self.snapshot.as_ref();
        snapshot.is_some_and(|snapshot| snapshot.find(table, Key::Id(id)).is_some())
    }
}

const MISSING_GROUP: Words = (
    "nsswarm lacks groups",
    "widen source.groups.bases or source.groups.filter, or see min_id, max_id, exclude_groups and private_groups under [accounts]",
);
const EXTRA_GROUP: Words = (
    "nsswarm gives groups that the old tool does not",
    "narrow source.groups.bases or source.groups.filter, or see source.nesting, accounts.exclude_groups and accounts.local_members",
);
const MEMBERS: Words = (
    "groups have other members",
    "see source.nesting, source.schema and source.groups.attributes, and local_members and exact_members under [accounts]",
);

fn login(found: &Difference) -> Words {
    let service = found.services.first().map_or("", String::as_str);
    let Verdict::Refused(refusal) = access::verdict(&found.raw_key, service.as_bytes()) else {
        return match found.other.as_deref() {
            Some("admits") => (
                "pam_unix or the old module would keep users out",
                "see accounts.shadow, and what `nsswarm doctor` says of the stacks",
            ),
            _ => (
                "the old tool has a rule that nsswarm lacks",
                "put it under [access], as access.filter, access.deny_users or access.deny_groups; for a password's age, set accounts.shadow = true",
            ),
        };
    };
    const STRICTER: &str = "a rule of nsswarm refuses users whom the old tool admits";
    match refusal {
        Refusal::FilteredOut => (STRICTER, "see access.filter"),
        Refusal::DeniedUser => (STRICTER, "see access.deny_users"),
        Refusal::DeniedGroup => (STRICTER, "see access.deny_groups"),
        Refusal::NotAllowed => (STRICTER, "see access.allow_users and access.allow_groups"),
        Refusal::NoRule => (STRICTER, "see [[access.rules]]"),
        Refusal::NoHbacRule => (STRICTER, "see hbac and node_name under [access]"),
        Refusal::WrongHost => (STRICTER, "see access.by_host"),
        Refusal::WrongService => (STRICTER, "see access.by_service"),
        Refusal::Locked => (STRICTER, "see access.lockout"),
        Refusal::TooOld => (STRICTER, "see access.max_age"),
        Refusal::Disabled | Refusal::Expired | Refusal::NotYetValid => (
            "nsswarm heeds flags and dates that the old tool passes over",
            "if these users are to log in, change their entries; for a shadowExpire of 0, set source.zero_never_expires = true",
        ),
        _ => (
            "nsswarm's data is not the directory's latest",
            "see `nsswarm status`",
        ),
    }
}
