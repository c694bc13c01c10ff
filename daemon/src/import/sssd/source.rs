//! The options of an sssd domain that become `[source]`.

use super::{Domain, Provider};
use crate::import::options::{self, Options};
use crate::import::{Concern, Draft, Host, ldap};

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

pub fn import(domain: &mut Domain, host: &Host, draft: &mut Draft) -> anyhow::Result<()> {
    let Domain { name, provider, options } = domain;
    let suffix = match provider {
        Provider::Ldap => {
            let mut addresses = [options.list("ldap_uri")?, options.list("ldap_backup_uri")?].concat();
            addresses = addresses.iter().flat_map(|item| item.split_whitespace()).map(String::from).collect();
            ldap::servers("ldap_uri", &addresses, draft);
            None
        }
        Provider::Ad => Some(joined_domain("ad", name, options, draft)?),
        Provider::Ipa => Some(joined_domain("ipa", name, options, draft)?),
    };
    let schema = match (options.choice("ldap_schema", &["rfc2307", "rfc2307bis", "ipa", "ad"])?, *provider) {
        (Some(schema), _) => schema,
        (None, Provider::Ldap) => "rfc2307",
        (None, Provider::Ad) => "ad",
        (None, Provider::Ipa) => "ipa",
    };
    searches(options, schema, suffix, draft)?;
    draft.set("source.schema", if schema == "ipa" { "rfc2307bis" } else { schema });
    connection(options, *provider, host, draft)?;
    if schema == "ad" {
        active_directory(options, *provider, draft)?;
    }
    // FreeIPA works out nested membership itself, to any depth.
    let nesting = options.number("ldap_group_nesting_level")?.or((*provider == Provider::Ipa).then_some(u32::MAX));
    draft.set_some("source.nesting", nesting.map(|depth| depth.min(u8::MAX.into())));
    for (option, key) in ATTRIBUTES {
        draft.set_some(key, options.text(option)?);
    }
    let member = options.text("ldap_group_member")?;
    match schema {
        "rfc2307" => draft.set_some("source.groups.attributes.member_name", member),
        "ad" => draft.set_some("source.groups.attributes.member_dn", member),
        // sssd reads this one attribute, where our schema would add uniqueMember and memberUid.
        _ => {
            draft.set("source.groups.attributes.member_dn", member.unwrap_or("member".into()));
            draft.set("source.groups.attributes.member_name", "");
        }
    }
    Ok(())
}

/// Sets the servers of an `ad` or `ipa` domain, and returns the DN of its root.
fn joined_domain(kind: &str, name: &str, options: &mut Options, draft: &mut Draft) -> anyhow::Result<String> {
    let option = format!("{kind}_server");
    let hosts = [options.list(&option)?, options.list(&format!("{kind}_backup_server"))?].concat();
    // sssd's link is sealed by Kerberos. A bind with a password needs TLS instead.
    let address =
        |host: &String| if host.eq_ignore_ascii_case("_srv_") { host.clone() } else { format!("ldaps://{host}") };
    let mut addresses = options.list("ldap_uri")?;
    addresses.extend(hosts.iter().map(address));
    ldap::servers(&option, &addresses, draft);
    let effect = "the users of trusted domains, and id views, are not served";
    if !options.text("subdomains_provider")?.is_some_and(|provider| provider.eq_ignore_ascii_case("none")) {
        draft.note(Concern::Lost, format!("id_provider {kind}"), effect);
    }
    let name = options.text(&format!("{kind}_domain"))?.unwrap_or(name.to_owned());
    Ok(name.split('.').map(|label| format!("dc={}", label.to_lowercase())).collect::<Vec<_>>().join(","))
}

fn connection(options: &mut Options, provider: Provider, host: &Host, draft: &mut Draft) -> anyhow::Result<()> {
    ldap::bind(options, ["ldap_default_bind_dn", "ldap_default_authtok"], draft)?;
    let kind = options.choice("ldap_default_authtok_type", &["password", "obfuscated_password"])?;
    if kind == Some("obfuscated_password") && draft.password.take().is_some() {
        let cure = "nsswarm cannot read an obfuscated_password; write the plain one into source.bind_password_file";
        draft.note(Concern::Missing, "ldap_default_authtok_type", cure);
    }
    draft.set_some("source.start_tls", options.flag("ldap_id_use_start_tls")?.filter(|&on| on));
    let (file, folder) = (options.text("ldap_tls_cacert")?, options.text("ldap_tls_cacertdir")?);
    let joined = (provider == Provider::Ipa).then(|| "/etc/ipa/ca.crt".to_owned());
    let servers = draft.get("source.servers").map(toml::Value::to_string).unwrap_or_default();
    if servers.contains("ldaps:") || draft.get("source.start_tls").is_some() {
        draft.set_some("source.ca_file", file.or(folder).or(joined).or_else(|| libldap_authorities(&host.ldap_conf)));
    }
    ldap::tls(options, ["ldap_tls_reqcert", "ldap_tls_cert", "ldap_tls_key"], draft)?;
    match options.last("ldap_sasl_mech") {
        Some(setting) => ldap::no_sasl(&setting.key, draft),
        None if provider != Provider::Ldap => ldap::no_sasl("id_provider", draft),
        None => {}
    }
    Ok(())
}

fn libldap_authorities(ldap_conf: &[u8]) -> Option<String> {
    let lines = options::lines(ldap_conf);
    [&b"TLS_CACERT"[..], b"TLS_CACERTDIR"].into_iter().find_map(|key| {
        let mut settings = lines.iter().map(|(_, line)| options::split_word(line));
        String::from_utf8(settings.rfind(|(word, _)| word.eq_ignore_ascii_case(key))?.1.to_vec()).ok()
    })
}

fn active_directory(options: &mut Options, provider: Provider, draft: &mut Draft) -> anyhow::Result<()> {
    if options.flag("ldap_use_tokengroups")?.unwrap_or(provider == Provider::Ad) {
        draft.set("source.token_groups", true);
    }
    let ranges = [
        ("min", options.number("ldap_idmap_range_min")?.map(toml::Value::from)),
        ("max", options.number("ldap_idmap_range_max")?.map(toml::Value::from)),
        ("size", options.number("ldap_idmap_range_size")?.map(toml::Value::from)),
        ("default_domain_sid", options.text("ldap_idmap_default_domain_sid")?.map(toml::Value::from)),
    ];
    let is_autorid = options.flag("ldap_idmap_autorid_compat")? == Some(true);
    if options.flag("ldap_id_mapping")?.unwrap_or(provider == Provider::Ad) {
        draft.set("source.id_mapping", true);
        for (key, value) in ranges {
            draft.set_some(&format!("source.id_ranges.{key}"), value);
        }
        if is_autorid && draft.get("source.id_ranges.default_domain_sid").is_none() {
            let cure = "every id would differ; set source.id_ranges.default_domain_sid to the domain's SID";
            draft.note(Concern::Missing, "ldap_idmap_autorid_compat", cure);
        }
    }
    Ok(())
}

/// One of the searches in sssd's `base?scope?filter?base?scope?filter`.
#[derive(Clone)]
struct Search {
    base: String,
    scope: String,
    filter: String,
}

fn parse_searches(text: Option<String>) -> Vec<Search> {
    let parts: Vec<_> = text.iter().flat_map(|text| text.split('?')).map(str::trim).collect();
    let search = |parts: &[&str]| {
        let part = |index| parts.get(index).copied().unwrap_or_default();
        Search { base: part(0).trim_matches([',', ' ']).into(), scope: part(1).into(), filter: part(2).into() }
    };
    parts.chunks(3).map(search).filter(|search| !search.base.is_empty()).collect()
}

fn searches(options: &mut Options, schema: &str, suffix: Option<String>, draft: &mut Draft) -> anyhow::Result<()> {
    // From FreeIPA's suffix a search finds everyone twice, and only its compat tree has netgroups with triples.
    let under = |rdns: &str| suffix.as_ref().filter(|_| schema == "ipa").map(|suffix| format!("{rdns},{suffix}"));
    let general = parse_searches(options.text("ldap_search_base")?.or(under("cn=accounts")).or(suffix.clone()));
    let (user_class, group_class) = match schema {
        "ad" => ("user", "group"),
        "ipa" => ("posixAccount", "ipaUserGroup"),
        _ => ("posixAccount", "posixGroup"),
    };
    let mut base = general.first().map(|search| search.base.clone());
    for (kind, class) in [("user", user_class), ("group", group_class), ("netgroup", "nisNetgroup")] {
        let (table, option) = (format!("source.{kind}s"), format!("ldap_{kind}_search_base"));
        let own = parse_searches(options.text(&option)?.or(under("cn=ng,cn=compat").filter(|_| kind == "netgroup")));
        let (option, searches) = if own.is_empty() { ("ldap_search_base", &general) } else { (&*option, &own) };
        let Some(first) = searches.first() else {
            if kind != "netgroup" {
                let cure = "sssd asks the server for it, and nsswarm does not; set source.base";
                draft.note(Concern::Missing, option, cure);
            }
            continue;
        };
        if base.get_or_insert_with(|| first.base.clone()) != &first.base || searches.len() > 1 {
            draft.set(&format!("{table}.bases"), Vec::from_iter(searches.iter().map(|search| search.base.as_str())));
        }
        let is_subtree = |search: &Search| search.scope.is_empty() || search.scope.to_lowercase().starts_with("sub");
        if searches.iter().any(|search| search.filter != first.filter || is_subtree(search) != is_subtree(first)) {
            let effect = "nsswarm has one scope and filter for all bases, and takes those of the first";
            draft.note(Concern::Lost, option, effect);
        }
        ldap::scope(&table, option, &first.scope, draft);

        let own_class = options.text(&format!("ldap_{kind}_object_class"))?;
        let mut parts = vec![format!("objectClass={}", own_class.as_deref().unwrap_or(class))];
        parts.extend(Some(first.filter.clone()).filter(|filter| !filter.is_empty()));
        parts.extend(options.text(&format!("ldap_{kind}_search_filter"))?);
        // sssd nests only through groups of its one class, where our schema would take any group.
        let is_narrower = kind == "group" && matches!(schema, "rfc2307bis" | "ipa");
        if own_class.is_some() || parts.len() > 1 || is_narrower {
            draft.set(&format!("{table}.filter"), ldap::all_of(&parts));
        }
    }
    draft.set("source.base", base.unwrap_or_default());
    Ok(())
}
