//! The old tool's rules about who may log in, and whether a configuration enforces all of them.

use nsswarm_core::Edition;
use nsswarm_core::access::Facts;
use nsswarm_core::config::ldap::{Schema, Scope, USUAL_HOST, USUAL_SERVICE};
use nsswarm_core::config::{Access, Accounts, Config, SearchScope, Source};
use nsswarm_core::ldap_filter::{self, Filter};
use nsswarm_core::text::{is_same_name, printable};
use nsswarm_core::{AccountKey, Payload};
use nsswarm_proto::Table;
use nsswarm_proto::old_tool::OldTool;

use super::ldap::is_within;
use super::{NewConfig, Note, files, import};

/// Terms of a filter that every user passes.
const USUAL_TERMS: [&str; 2] = ["(objectClass=posixAccount)", "(objectClass=user)"];

/// The attributes by which nsswarm always refuses, each with the flag that stands for an old tool's
/// check of it.
const ALWAYS_CHECKED: [(&str, Option<AccountFlag>); 6] = [
    ("shadowExpire", Some(AccountFlag::ShadowExpiry)),
    ("nsAccountLock", Some(AccountFlag::NsLock)),
    ("pwdAccountLockedTime", Some(AccountFlag::AdminLock)),
    ("pwdStartTime", None),
    ("pwdEndTime", None),
    ("krbPrincipalExpiration", None),
];

/// What the `[access]` table does not show of the rules that were carried over. A rule that cannot
/// be carried over is a note of [`Note::Access`] instead.
#[derive(Clone, Debug, Default)]
pub(crate) struct Rules {
    pub(crate) demands: Vec<Demand>,
    /// Account flags on a user's entry that refuse a login, each with the option that turns the
    /// check on.
    pub(crate) flags: Vec<(&'static str, AccountFlag)>,
    /// Whether the old tool counts groups that its search for groups does not find.
    pub(crate) has_groups_beyond_search: bool,
}

/// A test that a user's own entry must pass. Either of the two ways enforces it.
#[derive(Clone, Debug)]
pub(crate) struct Demand {
    /// The option that it comes from.
    pub(crate) option: &'static str,
    pub(crate) filter: Option<String>,
    /// A switch, and the attribute that it must read.
    pub(crate) switch: Option<(Switch, String)>,
}

/// A key of `[access]` that looks for the host or the service among the values of an attribute.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Switch {
    Host,
    Service,
}

impl Switch {
    /// Its key under `[source.users.attributes]`, and after `by_` its key under `[access]`.
    pub(crate) fn word(self) -> &'static str {
        match self {
            Self::Host => "host",
            Self::Service => "service",
        }
    }

    pub(crate) fn usual_attribute(self) -> &'static str {
        match self {
            Self::Host => USUAL_HOST,
            Self::Service => USUAL_SERVICE,
        }
    }

    /// Whether it is on, and reads this attribute.
    fn reads(self, attribute: &str, config: &Config, scope: &SearchScope) -> bool {
        let (is_on, read) = match self {
            Self::Host => (config.access.by_host, &scope.host_attribute),
            Self::Service => (config.access.by_service, &scope.service_attribute),
        };
        let read = read.as_deref().unwrap_or(self.usual_attribute());
        is_on && read.eq_ignore_ascii_case(attribute)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum AccountFlag {
    /// `shadowExpire`, from day 1 on.
    ShadowExpiry,
    /// A `shadowExpire` of 0.
    DayZero,
    /// `userAccountControl` and `accountExpires`.
    ActiveDirectory,
    /// `nsAccountLock`.
    NsLock,
    /// The `pwdAccountLockedTime` by which an admin locks an account for good.
    AdminLock,
    /// Any other `pwdAccountLockedTime`, which wrong passwords cause.
    Lockout,
}

impl AccountFlag {
    /// Why a configuration does not refuse by this flag, if it does not.
    fn gap(self, config: &Config, scope: Option<&SearchScope>) -> Option<&'static str> {
        const UNREAD: &str = "nsswarm's source does not read the attributes that it checks";
        let Some(scope) = scope else {
            return Some(UNREAD);
        };
        match self {
            Self::ActiveDirectory if scope.schema != Schema::Ad => Some(UNREAD),
            Self::DayZero if scope.zero_never_expires => {
                Some("nsswarm reads day 0 as never; remove source.zero_never_expires")
            }
            Self::Lockout if !config.access.lockout => {
                Some("a lockout for wrong passwords ends no login; set access.lockout = true")
            }
            _ => None,
        }
    }
}

impl NewConfig {
    /// Adds a filter to the rules, or names it as one that is not carried over.
    pub(super) fn require_filter(&mut self, option: &'static str, text: &str) {
        let filter = ldap_filter::all_of(&[text]);
        if Filter::parse(&filter).is_ok() {
            self.narrow_filter(&filter);
            self.access.demands.push(Demand {
                option,
                filter: Some(filter),
                switch: None,
            });
        } else {
            let why = "it is no LDAP filter; mend it, and keep it on one line";
            self.note(Note::Access, option, why);
        }
    }

    /// Has `access.filter` demand this too.
    pub(super) fn narrow_filter(&mut self, filter: &str) {
        let mut all = Vec::from_iter(self.text("access.filter"));
        all.push(filter);
        self.set("access.filter", ldap_filter::all_of(&all));
    }

    pub(super) fn turn_on(&mut self, switch: Switch, attribute: &str) {
        let word = switch.word();
        self.set(&format!("access.by_{word}"), true);
        if !attribute.eq_ignore_ascii_case(switch.usual_attribute()) {
            self.set(&format!("source.users.attributes.{word}"), attribute);
        }
    }

    /// Names the flags and dates that end a login with nsswarm, and did not with the old tool.
    pub(super) fn note_stricter_flags(&mut self) {
        let mut checks = ALWAYS_CHECKED.to_vec();
        if self.text("source.schema") == Some("ad") {
            let flag = Some(AccountFlag::ActiveDirectory);
            checks.extend([("userAccountControl", flag), ("accountExpires", flag)]);
        }
        let flags = &self.access.flags;
        checks.retain(|(_, check)| flags.iter().all(|(_, flag)| Some(*flag) != *check));
        let attributes = Vec::from_iter(checks.iter().map(|(attribute, _)| *attribute));
        let change = "nsswarm refuses an account that these disable or expire, \
            where the old tool may have let it in by key";
        self.note(Note::Remark, attributes.join(", "), change);
    }

    /// Keeps the rules to this host, since the old tool's bound no other.
    pub(super) fn keep_rules_to_host(&mut self) {
        if self.has_keys("access") {
            self.set("access.scope", "host");
        }
    }
}

/// The access rules in the tool's present files that `config` does not enforce, as one line each.
///
/// Only if there are none may a login go past the tool's PAM module. Whatever cannot be read or
/// understood counts as one.
pub(crate) fn uncovered_access_rules(tool: OldTool, config: &Config) -> Vec<String> {
    let imports = match imports_in_use(tool) {
        Ok(imports) => imports,
        Err(error) => return vec![printable(format!("{}: {error:#}", tool.main_path()))],
    };
    let data = crate::client::edition().ok();
    let uncovered = |new| uncovered(new, config, data.as_ref());
    imports.iter().flat_map(uncovered).collect()
}

/// One configuration for each domain that the tool serves.
pub(crate) fn imports_in_use(tool: OldTool) -> anyhow::Result<Vec<NewConfig>> {
    let old = files::read(tool.main_path().as_ref())?;
    if tool == OldTool::Sssd {
        super::sssd::import_each(&old.bytes, &old.host)
    } else {
        Ok(vec![import(tool, &old.bytes, None, &old.host)?])
    }
}

/// `data` is what the node serves now, if anything.
pub(super) fn uncovered(new: &NewConfig, config: &Config, data: Option<&Edition>) -> Vec<String> {
    // A bundle node serves what its head has searched for.
    let scope = match config.first_source() {
        Source::Bundle(_) => {
            data.and_then(|data| Facts::of(data)?.rules.sources.first()?.search_scope.clone())
        }
        _ => SearchScope::of(config.first_source()),
    };
    let scope = scope.as_ref();
    let demands = |filter: Option<&str>| filter.map(ldap_filter::demands).unwrap_or_default();
    let enforced = demands(config.access.filter.as_deref());
    let searched = demands(scope.and_then(|scope| scope.filter.as_deref()));

    let mut lines: Vec<String> = new.notes(Note::Access).map(String::from).collect();
    let snapshot = data.map(|data| &*data.snapshot);
    lines.extend(uncovered_lists(new, config, snapshot));
    let theirs = Config::parse(&new.render("/password")).ok();
    lines.extend(unknown_groups(new, theirs.as_ref(), scope, data));
    if let (Some(theirs), Some(facts)) = (&theirs, data.and_then(Facts::of)) {
        lines.extend(allowed_by_second_name(theirs, config, &facts));
        lines.extend(allowed_by_primary_group(theirs, config, &facts));
    }

    // The old tool also keeps out the users whom its searches and bounds hide.
    lines.extend(searched_beyond(new, scope));
    for term in demands(new.text("source.users.filter")) {
        let is_term = |usual: &&str| usual.eq_ignore_ascii_case(&term);
        let is_usual = USUAL_TERMS.iter().any(is_term);
        if !is_usual && !enforced.contains(&term) && !searched.contains(&term) {
            lines.push(format!(
                "the users' filter: nsswarm does not demand {term}; add that to access.filter"
            ));
        }
    }
    if let Some(data) = data {
        lines.extend(served_beyond_bounds(new, config, &data.snapshot));
    }

    for demand in &new.access.demands {
        let is_demanded = |filter: &String| {
            let terms = ldap_filter::demands(filter);
            terms.iter().all(|term| enforced.contains(term))
        };
        let gap = match (&demand.filter, &demand.switch) {
            (Some(filter), _) if is_demanded(filter) => continue,
            (_, Some((switch, attribute))) => {
                if scope.is_some_and(|scope| switch.reads(attribute, config, scope)) {
                    continue;
                }
                let word = switch.word();
                format!(
                    "nsswarm does not check {attribute}; set access.by_{word} = true, \
                     with that attribute as source.users.attributes.{word}"
                )
            }
            (Some(filter), None) => {
                format!("access.filter does not demand {filter}; add that to it")
            }
            (None, None) => continue,
        };
        lines.push(format!("{}: {gap}", demand.option));
    }
    for &(option, flag) in &new.access.flags {
        let gap = flag.gap(config, scope);
        lines.extend(gap.map(|gap| format!("{option}: {gap}")));
    }
    lines.dedup();
    lines.into_iter().map(printable).collect()
}

fn uncovered_lists(new: &NewConfig, config: &Config, data: Option<&Payload>) -> Vec<String> {
    let access = &config.access;
    let ignores_case = new.has("accounts.fold_case");
    let same = |one: &str, other: &str| {
        one == other || (ignores_case && is_same_name(one.as_bytes(), other.as_bytes()))
    };
    let mut lines = Vec::new();

    let has_allow_list = new.has("access.allow_users") || new.has("access.allow_groups");
    if has_allow_list && access.allow_users.is_empty() && access.allow_groups.is_empty() {
        let gap = "[access] has no allow list; add the same names to it";
        lines.push(format!("simple_allow_users, simple_allow_groups: {gap}"));
    }
    for (key, ours) in [
        ("allow_users", &access.allow_users),
        ("allow_groups", &access.allow_groups),
        ("deny_users", &access.deny_users),
        ("deny_groups", &access.deny_groups),
    ] {
        let ours: Vec<&str> = ours.iter().map(String::as_str).collect();
        let theirs = new.list(&format!("access.{key}"));
        // The names that get in are those that only we allow, and those that only they deny.
        let (fault, mut admitted, covered) = match key {
            "deny_users" | "deny_groups" => ("lacks", theirs, ours),
            _ if has_allow_list => ("also admits", ours, theirs),
            _ => continue,
        };
        admitted.retain(|name| !covered.iter().any(|listed| same(listed, name)));
        if !admitted.is_empty() {
            let gap = format!("access.{key} {fault} {}", admitted.join(", "));
            lines.push(format!("simple_{key}: {gap}; make the lists agree"));
        }
    }

    let has_deny_list = new.has("access.deny_users") || new.has("access.deny_groups");
    let folds_case = match data {
        Some(data) => data.snapshot().folds_case(),
        None => config.accounts.fold_case,
    };
    if (has_allow_list || has_deny_list) && folds_case != ignores_case {
        lines.push(format!(
            "case_sensitive: the lists would match other names; set accounts.fold_case = {ignores_case}"
        ));
    }
    lines
}

/// The names in both allow lists that admit nobody with sssd, which knows no second names.
fn allowed_by_second_name(theirs: &Config, ours: &Config, facts: &Facts) -> Vec<String> {
    let spelling = &theirs.accounts;
    let has = |list: &[String], name: &[u8]| {
        let mut listed = list.iter().map(|it| spelling.folded(it.as_bytes()));
        listed.any(|it| it == spelling.folded(name))
    };
    let (old, new) = (&theirs.access, &ours.access);
    let mut lines = Vec::new();
    for (key, table, old_list, new_list) in [
        (
            "allow_users",
            Table::Users,
            &old.allow_users,
            &new.allow_users,
        ),
        (
            "allow_groups",
            Table::Groups,
            &old.allow_groups,
            &new.allow_groups,
        ),
    ] {
        for name in new_list.iter().filter(|it| has(old_list, it.as_bytes())) {
            for first in facts.first_names(table, name) {
                let bare = spelling.directory_name(ours.accounts.directory_name(first));
                let first = spelling.served_name(bare);
                if !has(old_list, &first) {
                    lines.push(format!(
                        "simple_{key}: {name} is a second name of {}, which only nsswarm would admit; \
                         put the first name in both lists, or take {name} out of access.{key}",
                        printable(&*first)
                    ));
                }
            }
        }
    }
    lines
}

/// With `auto_private_groups`, sssd's lists count only the members that a group lists, except under
/// Active Directory's schema.
fn allowed_by_primary_group(theirs: &Config, ours: &Config, facts: &Facts) -> Option<String> {
    let schema = SearchScope::of(theirs.first_source())?.schema;
    // A head is taken to serve member lists if this node's sssd does.
    let serves_members = match ours.first_source() {
        Source::Bundle(_) => theirs.accounts.list_members,
        _ => ours.accounts.list_members,
    };
    let has_list = !theirs.access.allow_groups.is_empty();
    if !theirs.accounts.private_groups || schema == Schema::Ad || !has_list || !serves_members {
        return None;
    }
    let (user, group) = facts.admitted_unlisted(&ours.access)?;
    Some(format!(
        "auto_private_groups: only nsswarm would admit {}, whose primary group {group} does not list them; \
         list each such user in that group, or allow another group in both lists",
        printable(user)
    ))
}

/// The denied groups whose members sssd may know, and nsswarm not. There are none if both search
/// alike.
fn unknown_groups(
    new: &NewConfig,
    theirs: Option<&Config>,
    scope: Option<&SearchScope>,
    data: Option<&Edition>,
) -> Vec<String> {
    let theirs = theirs.and_then(|config| SearchScope::of(config.first_source()));
    if let (Some(ours), Some(theirs)) = (scope, theirs)
        && (ours.schema, &ours.groups) == (theirs.schema, &theirs.groups)
        && !new.access.has_groups_beyond_search
    {
        return Vec::new();
    }
    let denied = new.list("access.deny_groups");
    let lists = Access {
        deny_groups: denied.iter().map(|&group| group.into()).collect(),
        ..Access::default()
    };
    let unknown = match data.and_then(Facts::of) {
        Some(facts) => Vec::from_iter(facts.unknown_names(&lists).into_iter().map(|it| it.1)),
        None => denied,
    };
    let gap = |group| {
        format!(
            "simple_deny_groups: {group} was not fetched, so its members are not known; \
             have [source.groups] search as sssd does"
        )
    };
    unknown.into_iter().map(gap).collect()
}

/// The places in the directory where `scope` looks for users, and the old tool does not.
fn searched_beyond(new: &NewConfig, scope: Option<&SearchScope>) -> Vec<String> {
    let theirs = new.bases("users");
    let is_one_level = new.text("source.users.scope") == Some("onelevel");
    if theirs.is_empty() && !is_one_level {
        return Vec::new();
    }
    let gap = |what: &str, why: &str| format!("the users' {what}: {why}");
    let Some(scope) = scope else {
        let why =
            "nsswarm's data is not known to come from an LDAP search, so it may hold other users";
        return vec![gap("base", why)];
    };
    if is_one_level && scope.scope != Scope::OneLevel {
        let why = "nsswarm also serves deeper entries; set source.users.scope = \"onelevel\"";
        return vec![gap("scope", why)];
    }
    if scope.bases.is_empty() && !theirs.is_empty() {
        let why = "nsswarm takes its base from the server; set source.base";
        return vec![gap("base", why)];
    }
    let mut lines = Vec::new();
    for base in &scope.bases {
        let covers = |own: &&str| is_within(base, own) && (!is_one_level || is_within(own, base));
        if !theirs.iter().any(covers) {
            let why = format!("nsswarm also serves the rest of {base}; narrow source.users.bases");
            lines.push(gap("base", &why));
        }
    }
    lines
}

fn served_beyond_bounds(new: &NewConfig, config: &Config, data: &Payload) -> Vec<String> {
    let mut lines = Vec::new();
    for name in new.list("accounts.exclude_users") {
        let is_denied = config.access.deny_users.iter().any(|denied| denied == name);
        if !is_denied && data.has(&AccountKey::User(name.into())) {
            let gap = format!("nsswarm serves {name}; add the name to access.deny_users");
            lines.push(format!("filter_users: {gap}"));
        }
    }
    let pattern = Accounts {
        name_pattern: new.text("accounts.name_pattern").map(String::from),
        ..Accounts::default()
    };
    let is_valid = pattern.name_matcher();
    let mut names = data.records(Table::Users).map(|user| user.name());
    if let Some(name) = names.find(|name| !is_valid(config.accounts.directory_name(name))) {
        lines.push(format!(
            "validnames: nsswarm serves {}; set accounts.name_pattern as `nsswarm init --dry-run` shows",
            printable(name)
        ));
    }
    let least = new.number("accounts.min_id");
    let least = least.or(new.number("accounts.min_uid"));
    let bounds = least.unwrap_or(0)..=new.number("accounts.max_id").unwrap_or(u32::MAX);
    let mut users = data.records(Table::Users);
    if let Some(user) = users.find(|user| !bounds.contains(&user.id())) {
        lines.push(format!(
            "the bounds on ids: nsswarm serves uid {}; set the same bounds under [accounts]",
            user.id()
        ));
    }
    lines
}
