//! The records of the sudo sidecar. In each, the id is a `Class`, and the extra bytes are lines: a
//! field's name, a space and a value. Values have sudoRole's syntax, whatever they were made from.

use std::collections::{BTreeMap, BTreeSet};

use nsswarm_proto::record::Record;

use crate::clock::generalized_time;
use crate::kinds::fields::lines;
use crate::text::printable;

pub(crate) const SOURCE: &str = "source";
pub(crate) const USERS: &str = "users";
pub(crate) const HOSTS: &str = "hosts";
/// The full names of hosts that FreeIPA has enrolled, and the names of its host groups.
pub(crate) const IPA_HOSTS: &str = "ipa_hosts";
pub(crate) const HOST_GROUPS: &str = "host_groups";
pub(crate) const COMMANDS: &str = "commands";
pub(crate) const RUN_AS_USERS: &str = "run_as_users";
pub(crate) const RUN_AS_GROUPS: &str = "run_as_groups";
pub(crate) const OPTIONS: &str = "options";
pub(crate) const NOT_BEFORE: &str = "not_before";
pub(crate) const NOT_AFTER: &str = "not_after";
pub(crate) const ORDER: &str = "order";
/// The name by which rules mean a netgroup or a host group.
pub(crate) const NAME: &str = "name";
/// A netgroup's members at any depth, each as `host,user,domain`.
pub(crate) const TRIPLES: &str = "triples";
/// An account's name in the directory, a tab, and the name that it is served under, if they differ.
pub(crate) const SERVED_NAMES: &str = "served_names";
/// The source's `name_format`, unless it is the bare name.
pub(crate) const NAME_FORMAT: &str = "name_format";
/// The gid that an override has replaced, a space, and the user's or the group's name.
pub(crate) const USER_GIDS: &str = "user_gids";
pub(crate) const GROUP_GIDS: &str = "group_gids";
/// Its values are the next four.
pub(crate) const FLAGS: &str = "flags";
/// The rules are FreeIPA's.
pub(crate) const FREEIPA: &str = "freeipa";
pub(crate) const PRIVATE_GROUPS: &str = "private_groups";
pub(crate) const HYBRID_PRIVATE_GROUPS: &str = "hybrid_private_groups";
/// A flag of a netgroup: an earlier source has one of this name.
pub(crate) const SHADOWED: &str = "shadowed";

/// The fields that `nsswarm changes` shows.
pub(crate) const SHOWN: [&str; 16] = [
    USERS,
    HOSTS,
    IPA_HOSTS,
    HOST_GROUPS,
    COMMANDS,
    RUN_AS_USERS,
    RUN_AS_GROUPS,
    OPTIONS,
    NOT_BEFORE,
    NOT_AFTER,
    ORDER,
    TRIPLES,
    NAME_FORMAT,
    USER_GIDS,
    GROUP_GIDS,
    FLAGS,
];

/// Stands in a value for whatever could not be read, such as a control character.
pub(crate) const UNREADABLE: char = char::REPLACEMENT_CHARACTER;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Class {
    Rule = 1,
    /// `cn=defaults`.
    Defaults = 2,
    /// A netgroup that a rule names. The served one will not do, since the guard may hold it.
    Netgroup = 3,
    HostGroup = 4,
    /// How the source's accounts differ from its directory's entries.
    Source = 5,
}

#[derive(Clone, Debug)]
pub(crate) struct Rule {
    pub class: Class,
    pub name: String,
    fields: BTreeMap<&'static str, BTreeSet<String>>,
}

impl Rule {
    pub(crate) fn new(class: Class, name: &[u8]) -> Self {
        Self {
            class,
            name: printable(name),
            fields: BTreeMap::new(),
        }
    }

    /// `None` if the record has anything that this release does not know.
    pub(crate) fn read(record: Record) -> Option<Self> {
        let classes = [
            Class::Rule,
            Class::Defaults,
            Class::Netgroup,
            Class::HostGroup,
            Class::Source,
        ];
        let class = classes.into_iter().find(|&it| it as u32 == record.id())?;
        let mut rule = Self::new(class, record.name());
        for line in lines(record.extra()) {
            let (field, value) = str::from_utf8(line).ok()?.split_once(' ')?;
            if field == SERVED_NAMES {
                let (name, served) = value.split_once('\t')?;
                rule.add_served_name(name, served.as_bytes());
            } else {
                let mut known = SHOWN.into_iter().chain([SOURCE, NAME]);
                rule.add(known.find(|known| *known == field)?, value);
            }
        }
        Some(rule)
    }

    /// The extra bytes of its record.
    pub(crate) fn text(&self) -> String {
        let mut text = String::new();
        for (field, values) in &self.fields {
            for value in values {
                text.extend([field, " ", value, "\n"]);
            }
        }
        text
    }

    pub(crate) fn add(&mut self, field: &'static str, value: impl AsRef<[u8]>) {
        let values = self.fields.entry(field).or_default();
        values.insert(cleaned(value.as_ref()));
    }

    pub(crate) fn add_served_name(&mut self, name: &str, served: &[u8]) {
        if name.as_bytes() != served {
            let pair = format!("{}\t{}", cleaned(name.as_bytes()), cleaned(served));
            self.fields.entry(SERVED_NAMES).or_default().insert(pair);
        }
    }

    /// Sorted, and free of control characters.
    pub(crate) fn values(&self, field: &str) -> impl Iterator<Item = &str> + use<'_> {
        let values = self.fields.get(field).into_iter().flatten();
        values.map(String::as_str)
    }

    pub(crate) fn has(&self, field: &str) -> bool {
        self.fields.contains_key(field)
    }

    pub(crate) fn source(&self) -> &str {
        self.values(SOURCE).next().unwrap_or_default()
    }

    /// The name that the source's name format and letter case make of one in the rule.
    pub(super) fn served_name<'r>(&'r self, name: &'r str) -> &'r str {
        let start = format!("{name}\t");
        let pairs = self.fields.get(SERVED_NAMES);
        let pair = pairs.and_then(|pairs| pairs.range(start.clone()..).next());
        pair.and_then(|it| it.strip_prefix(&start)).unwrap_or(name)
    }

    /// The lowest and the highest `sudoOrder`. `None` if one is no number.
    pub(super) fn orders(&self) -> Option<(f64, f64)> {
        let mut orders = Vec::new();
        for value in self.values(ORDER) {
            let order: f64 = value.parse().ok().filter(|it: &f64| it.is_finite())?;
            // Adding zero turns -0 into 0, so that they sort as equals.
            orders.push(order + 0.0);
        }
        orders.sort_by(f64::total_cmp);
        Some(
            orders
                .first()
                .zip(orders.last())
                .map_or((0.0, 0.0), |(a, b)| (*a, *b)),
        )
    }

    /// The first and the last second in which the rule grants. `None` if a time cannot be read.
    ///
    /// Of several times, sssd lets sudo see whichever comes first, so all must hold.
    pub(super) fn period(&self) -> Option<(u64, Option<u64>)> {
        let times = |field| -> Option<Vec<u64>> {
            let read = |value: &str| Some(generalized_time(value.as_bytes())?.max(0) as u64);
            self.values(field).map(read).collect()
        };
        let start = times(NOT_BEFORE)?.into_iter().max().unwrap_or(0);
        Some((start, times(NOT_AFTER)?.into_iter().min()))
    }
}

fn cleaned(value: &[u8]) -> String {
    let text = String::from_utf8_lossy(value);
    let clean = |letter: char| match letter.is_control() {
        true => UNREADABLE,
        false => letter,
    };
    text.chars().map(clean).collect()
}

/// Whether a value is negated, and what it negates. Releases of sudo differ on `!!` and on a space
/// after `!`, so any of those negates.
pub(crate) fn split_negation(value: &str) -> (bool, &str) {
    match value.strip_prefix('!') {
        Some(rest) => (true, rest.trim_start_matches(['!', ' '])),
        None => (false, value),
    }
}

/// Whether a value of `USERS` is a uid in any but its plain decimal form, such as `#05000`. Both
/// references search for the plain form, and so find no rule by it.
pub(super) fn is_odd_uid(value: &str) -> bool {
    matches!(Subject::of(value), Subject::Id(uid) if value != format!("#{uid}"))
}

/// What a value of `USERS`, `RUN_AS_USERS` or `RUN_AS_GROUPS` names.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Subject<'r> {
    All,
    Name(&'r str),
    Id(u32),
    Group(&'r str),
    Gid(u32),
    Netgroup(&'r str),
    Unreadable,
}

impl<'r> Subject<'r> {
    /// The value must be without its negation.
    pub(crate) fn of(value: &'r str) -> Self {
        let id = |digits: &str| digits.parse().ok().filter(|&id| id != u32::MAX);
        match value.as_bytes() {
            _ if value.contains(UNREADABLE) => Self::Unreadable,
            b"ALL" => Self::All,
            // `%:` asks a plug-in for the members.
            [b'%' | b'+'] | [b'%', b':', ..] => Self::Unreadable,
            [b'%', b'#', ..] => id(&value[2..]).map_or(Self::Unreadable, Self::Gid),
            [b'#', ..] => id(&value[1..]).map_or(Self::Unreadable, Self::Id),
            [b'%', ..] => Self::Group(&value[1..]),
            [b'+', ..] => Self::Netgroup(&value[1..]),
            _ => Self::Name(value),
        }
    }
}
