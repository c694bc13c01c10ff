//! The options of an sssd domain that say where accounts are, and in which attributes.

use anyhow::Result;
use nsswarm_core::ldap_filter;

use super::{Domain, Provider, Schema};
use crate::import::automount::Maps;
use crate::import::options::Options;
use crate::import::{NewConfig, Note, ldap};

const ATTRIBUTES: [(&str, &str); 11] = [
    ("ldap_user_name", "source.users.attributes.name"),
    ("ldap_user_uid_number", "source.users.attributes.uid"),
    ("ldap_user_gid_number", "source.users.attributes.gid"),
    ("ldap_user_gecos", "source.users.attributes.gecos"),
    ("ldap_user_home_directory", "source.users.attributes.home"),
    ("ldap_user_shell", "source.users.attributes.shell"),
    ("ldap_group_name", "source.groups.attributes.name"),
    ("ldap_group_gid_number", "source.groups.attributes.gid"),
    ("ldap_netgroup_name", "source.netgroups.attributes.name"),
    ("ldap_netgroup_triple", "source.netgroups.attributes.triple"),
    ("ldap_netgroup_member", "source.netgroups.attributes.member"),
];

/// A private group is only a `posixGroup`, and a group with no gid is only an `ipaUserGroup`.
const FREEIPA_GROUPS: &str = "(|(objectClass=ipaUserGroup)(objectClass=posixGroup))";

pub(super) const ONE_SEARCH: &str =
    "nsswarm has one scope and filter for all bases, and takes those of the first";

/// One of the searches in sssd's `base?scope?filter?base?scope?filter`.
#[derive(Clone)]
pub(super) struct Search {
    pub(super) base: String,
    pub(super) scope: String,
    pub(super) filter: String,
}

impl Search {
    fn is_subtree(&self) -> bool {
        self.scope.is_empty() || self.scope.to_lowercase().starts_with("sub")
    }

    /// Whether the two differ only in their bases.
    pub(super) fn is_like(&self, other: &Self) -> bool {
        self.filter == other.filter && self.is_subtree() == other.is_subtree()
    }
}

/// The searches in `option`, or else in `usual`.
pub(super) fn searches_in(
    options: &mut Options,
    option: &str,
    usual: Option<String>,
) -> Result<Vec<Search>> {
    let text = options.text(option)?.or(usual).unwrap_or_default();
    let parts: Vec<&str> = text.split('?').map(str::trim).collect();
    let mut searches = Vec::new();
    for parts in parts.chunks(3) {
        let part = |index| parts.get(index).copied().unwrap_or_default();
        let base = part(0).trim_matches([',', ' ']);
        if !base.is_empty() {
            searches.push(Search {
                base: base.into(),
                scope: part(1).into(),
                filter: part(2).into(),
            });
        }
    }
    Ok(searches)
}

pub(super) fn bases_of(searches: &[Search]) -> Vec<String> {
    searches.iter().map(|search| search.base.clone()).collect()
}

pub(crate) fn import(domain: &mut Domain, new: &mut NewConfig) -> Result<()> {
    let provider = domain.provider;
    let options = &mut domain.options;
    let word = options.choice("ldap_schema", "rfc2307 rfc2307bis ipa ipa_v1 ad")?;
    let (schema, our_schema) = match (provider, word) {
        // These two providers have schemas of their own, whatever the option says.
        (Provider::Ad, _) | (Provider::Ldap, Some("ad")) => (Schema::Ad, "ad"),
        (Provider::Ldap, None | Some("rfc2307")) => (Schema::Rfc2307, "rfc2307"),
        (Provider::Ipa, _) | (Provider::Ldap, Some(_)) => (Schema::Rfc2307bis, "rfc2307bis"),
    };
    domain.schema = schema;

    let mut usual_base = domain.root.clone();
    let ipa_suffix = domain.root.clone().filter(|_| provider == Provider::Ipa);
    // From FreeIPA's root a search finds everyone twice.
    if let Some(suffix) = &ipa_suffix {
        usual_base = Some(format!("cn=accounts,{suffix}"));
    }
    let general = searches_in(options, "ldap_search_base", usual_base)?;
    let users = searches_in(options, "ldap_user_search_base", None)?;
    let groups = searches_in(options, "ldap_group_search_base", None)?;
    let netgroups = searches_in(options, "ldap_netgroup_search_base", None)?;
    let mut own_bases = [&users, &groups, &netgroups].map(|searches| bases_of(searches));
    let mut general_bases = bases_of(&general);
    // `[source.ipa]` finds the rest of FreeIPA's tree from its suffix.
    if let Some(suffix) = ipa_suffix {
        for bases in own_bases.iter_mut().take(2).filter(|it| it.is_empty()) {
            bases.clone_from(&general_bases);
        }
        general_bases = vec![suffix];
    }
    ldap::bases(&general_bases, own_bases.each_ref().map(Vec::as_slice), new);

    for (kind, own) in [("user", users), ("group", groups), ("netgroup", netgroups)] {
        let table = format!("source.{kind}s");
        let (option, searches) = if own.is_empty() {
            ("ldap_search_base".into(), &general)
        } else {
            (format!("ldap_{kind}_search_base"), &own)
        };
        let mut terms = Vec::new();
        if let Some(first) = searches.first() {
            if !searches.iter().all(|search| search.is_like(first)) {
                ldap::note_wider(&option, ONE_SEARCH, new);
            }
            ldap::scope(&table, &option, &first.scope, new);
            if !first.filter.is_empty() {
                terms.push(first.filter.clone());
            }
        }
        terms.extend(options.text(&format!("ldap_{kind}_search_filter"))?);
        let own_class = options.text(&format!("ldap_{kind}_object_class"))?;
        // sssd nests only through groups of its own classes, where our schema would take any group.
        let is_narrower = kind == "group" && schema == Schema::Rfc2307bis;
        if own_class.is_some() || !terms.is_empty() || is_narrower {
            let class = match own_class {
                Some(class) => ldap::of_class(&class),
                None => usual_class(kind, schema, provider).into(),
            };
            terms.insert(0, class);
            new.set(&format!("{table}.filter"), ldap_filter::all_of(&terms));
        }
    }
    new.set("source.schema", our_schema);
    attributes(options, schema, new)?;
    domain.general_searches = general;
    nesting(domain, new)
}

fn usual_class(kind: &str, schema: Schema, provider: Provider) -> &'static str {
    match kind {
        "user" if schema == Schema::Ad => "(objectClass=user)",
        "user" => "(objectClass=posixAccount)",
        "group" if schema == Schema::Ad => "(objectClass=group)",
        "group" if provider == Provider::Ipa => FREEIPA_GROUPS,
        "group" => "(objectClass=posixGroup)",
        _ => "(objectClass=nisNetgroup)",
    }
}

fn attributes(options: &mut Options, schema: Schema, new: &mut NewConfig) -> Result<()> {
    for (option, key) in ATTRIBUTES {
        new.set_some(key, options.text(option)?);
    }
    let member = options.text("ldap_group_member")?;
    match schema {
        Schema::Rfc2307 => new.set_some("source.groups.attributes.member_name", member),
        Schema::Ad => new.set_some("source.groups.attributes.member_dn", member),
        // sssd reads this one attribute, where our schema would add uniqueMember and memberUid.
        Schema::Rfc2307bis => {
            let member = member.unwrap_or("member".into());
            new.set("source.groups.attributes.member_dn", member);
            new.set("source.groups.attributes.member_name", "");
        }
    }
    Ok(())
}

fn nesting(domain: &mut Domain, new: &mut NewConfig) -> Result<()> {
    let deepest = i64::from(u8::MAX);
    match domain.options.number("ldap_group_nesting_level")? {
        Some(depth) => new.set("source.nesting", deepest.min(depth.into())),
        // FreeIPA works out nested membership itself, to any depth.
        None if domain.provider == Provider::Ipa => new.set("source.nesting", deepest),
        None => {}
    }
    let uses_tokens = domain.options.flag("ldap_use_tokengroups")?;
    if domain.schema != Schema::Ad || !uses_tokens.unwrap_or(domain.provider == Provider::Ad) {
        return Ok(());
    }
    new.set("source.token_groups", true);
    let bases = new.bases("groups");
    let is_narrow = bases.iter().any(|base| ldap::root_of(base) != *base);
    if is_narrow || new.has("source.groups.filter") {
        let effect = "sssd also gives users their groups outside the groups' base and filter; \
            widen those under [source.groups] to keep them";
        new.note(Note::Lost, "ldap_use_tokengroups", effect);
        new.access.has_groups_beyond_search = true;
    }
    Ok(())
}

/// Offers the automount maps that sssd serves.
pub(crate) fn automount(domain: &mut Domain, new: &mut NewConfig) -> Result<()> {
    const BASE: &str = "ldap_autofs_search_base";
    let options = &mut domain.options;
    if options.text("autofs_provider")?.as_deref() == Some("none") {
        return Ok(());
    }
    let mut usual = None;
    if let (Provider::Ipa, Some(root)) = (domain.provider, &domain.root) {
        let location = options.text("ipa_automount_location")?;
        let location = location.as_deref().unwrap_or("default");
        usual = Some(format!("cn={location},cn=automount,{root}"));
    }
    let mut searches = searches_in(options, BASE, usual)?;
    if searches.is_empty() {
        searches.clone_from(&domain.general_searches);
    }

    // sssd reads one schema, where we would take the lines of both.
    let [class, key, value] = match (domain.provider, domain.schema) {
        (Provider::Ad, _) | (_, Schema::Rfc2307) => ["nisObject", "cn", "nisMapEntry"],
        _ => ["automount", "automountKey", "automountInformation"],
    };
    let mut setting = |name: &str, usual: &str| -> Result<String> {
        let own = options.text(&format!("ldap_autofs_entry_{name}"))?;
        Ok(own.unwrap_or(usual.into()))
    };
    let mut terms = vec![ldap::of_class(&setting("object_class", class)?)];
    let mut maps = Maps {
        are_in_use: true,
        bases: bases_of(&searches),
        key: Some(setting("key", key)?),
        value: Some(setting("value", value)?),
        ..Maps::default()
    };
    if let Some(first) = searches.first() {
        maps.is_one_level = first.scope.to_lowercase().starts_with("one");
        if !first.filter.is_empty() {
            terms.push(first.filter.clone());
        }
        if !searches.iter().all(|search| search.is_like(first)) {
            maps.losses.push((BASE.into(), ONE_SEARCH.into()));
        }
    }
    maps.filter = Some(ldap_filter::all_of(&terms));
    for (option, usual) in [
        ("ldap_autofs_map_master_name", "auto.master auto_master"),
        ("ldap_autofs_map_name", "automountMapName nisMapName ou"),
    ] {
        if options.differs(option, usual) {
            let limit = format!("for automount maps nsswarm takes only one of: {usual}");
            maps.losses.push((option.into(), limit));
        }
    }
    new.maps = maps;
    Ok(())
}
