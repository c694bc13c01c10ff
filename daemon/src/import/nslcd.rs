//! nslcd.conf.

use super::options::{self, Options, Rest, Setting};
use super::{Concern, Draft, Host, ldap};

/// nslcd's maps, without the plural endings that it also takes.
const MAPS: [&str; 11] =
    ["passwd", "group", "shadow", "netgroup", "alias", "ether", "host", "network", "protocol", "rpc", "service"];

const ATTRIBUTES: [(&str, &str); 11] = [
    ("map passwd uid", "source.users.attributes.name"),
    ("map passwd uidnumber", "source.users.attributes.uid"),
    ("map passwd gidnumber", "source.users.attributes.gid"),
    ("map passwd gecos", "source.users.attributes.gecos"),
    ("map group cn", "source.groups.attributes.name"),
    ("map group gidnumber", "source.groups.attributes.gid"),
    ("map group memberuid", "source.groups.attributes.member_name"),
    ("map group member", "source.groups.attributes.member_dn"),
    ("map netgroup cn", "source.netgroups.attributes.name"),
    ("map netgroup nisnetgrouptriple", "source.netgroups.attributes.triple"),
    ("map netgroup membernisnetgroup", "source.netgroups.attributes.member"),
];

const REST: Rest = Rest {
    lost: &[
        ("referrals", "no off false 0", ldap::NO_REFERRALS),
        ("deref", "never", ldap::NO_ALIASES),
        ("ignorecase", "no off false 0", ldap::ONLY_AS_SPELLED),
        ("nss_uid_offset, nss_gid_offset", "0", "ids are served as the directory has them, so every one would differ"),
        ("nss_initgroups_ignoreusers", "root", "a local account gets the directory groups that list it"),
        ("validnames", "", "every name that fits a passwd line is served; see accounts.exclude_users"),
        ("tls_crlcheck, tls_crlfile", "none", "nsswarm does not check revocation lists"),
        ("map shadow *, filter shadow", "", "expiry is read from each user's own entry, as RFC 2307 has it"),
    ],
    jobs: &[
        ("authentication and access control", "pam_*, rootpwmod*"),
        ("other maps", "* alias*, * ether*, * host*, * network*, * protocol*, * rpc*, * service*"),
    ],
    harmless: "threads, uid, gid, log, ldap_version, *timelimit, reconnect_*, pagesize, cache, sasl_*, krb5_ccname, \
        tls_ciphers, tls_randfile, tls_reqsan, nss_disable_enumeration, base shadow, scope shadow, map group userpassword",
};

pub fn import(bytes: &[u8], host: &Host) -> anyhow::Result<Draft> {
    let (mut options, mut draft) = (parse(bytes)?, Draft::default());
    let ssl = options.choice("ssl", &["on", "off", "start_tls", "starttls", "yes", "no", "true", "false", "1", "0"])?;
    let mut addresses = Vec::new();
    for setting in options.all("uri") {
        let mut text = setting.text()?;
        if let Some("on" | "yes" | "true" | "1") = ssl {
            text = text.to_ascii_lowercase().replace("ldap://", "ldaps://");
        }
        addresses.extend(text.split([' ', '\t', ',']).filter(|word| !word.is_empty()).map(String::from));
    }
    ldap::servers("uri", &addresses, &mut draft);
    attributes(&mut options, &mut draft)?;
    searches(&mut options, &mut draft)?;
    // nslcd reads memberUid and member alike, and nests to any depth or not at all.
    draft.set("source.schema", "rfc2307bis");
    draft.set("source.nesting", if options.flag("nss_nested_groups")? == Some(true) { u8::MAX } else { 0 });

    ldap::bind(&mut options, ["binddn", "bindpw"], &mut draft)?;
    draft.set_some("source.start_tls", ssl.filter(|ssl| ssl.starts_with("start")).map(|_| true));
    let authorities = [options.text("tls_cacertfile")?, options.text("tls_cacert")?, options.text("tls_cacertdir")?];
    draft.set_some("source.ca_file", authorities.into_iter().flatten().next());
    ldap::tls(&mut options, ["tls_reqcert", "tls_cert", "tls_key"], &mut draft)?;
    if options.last("sasl_mech").is_some() {
        ldap::no_sasl("sasl_mech", &mut draft);
    }

    if options.flag("nss_getgrent_skipmembers")? == Some(true) {
        draft.set("accounts.list_members", false);
    }
    // A file from another host says nothing of that host's nsswitch.conf, so expiry is kept unless it is plainly unused.
    let asks = |database| host.nsswitch.reaches(database, "ldap");
    if asks("shadow") || !asks("passwd") || draft.get("source.users.attributes.password").is_some() {
        draft.set("accounts.shadow", true);
        draft.note(Concern::Remark, "shadow", "it is on, so that accounts still expire");
    }
    options.explain_rest(&REST, &mut draft);
    Ok(draft)
}

/// A map's name, and in `map` the attribute's, become part of the key, as in `base passwd` and `map group member`.
fn parse(bytes: &[u8]) -> anyhow::Result<Options> {
    let mut settings = Vec::new();
    for (place, line) in options::lines(bytes) {
        let (word, mut value) = options::split_word(&line);
        let mut key = options::name(&place, word)?;
        anyhow::ensure!(!value.is_empty(), "{place} has no value; mend it or make it a comment");
        let (word, rest) = options::split_word(value);
        let word = String::from_utf8_lossy(word).to_ascii_lowercase();
        let map = MAPS.iter().find(|&&map| matches!(word.strip_prefix(map), Some("" | "s" | "es")));
        if let ("base" | "scope" | "filter" | "map", Some(map)) = (key.as_str(), map) {
            (key, value) = (format!("{key} {map}"), rest);
            if key.starts_with("map") {
                let (attribute, rest) = options::split_word(value);
                let attribute = options::name(&place, attribute)?.replace("uniquemember", "member");
                (key, value) = (format!("{key} {attribute}"), rest);
            }
        }
        settings.push(Setting { place, key, value: value.to_vec() });
    }
    Ok(Options(settings))
}

fn searches(options: &mut Options, draft: &mut Draft) -> anyhow::Result<()> {
    let bases_of = |options: &mut Options, key: &str| -> anyhow::Result<Vec<String>> {
        let bases = options.all(key).iter().map(Setting::text).collect::<anyhow::Result<Vec<_>>>()?;
        // What is no DN asks nslcd to work the base out.
        Ok(bases.iter().filter(|base| base.contains('=')).map(|base| base.trim_matches([',', ' ']).into()).collect())
    };
    let (general, general_scope) = (bases_of(options, "base")?, options.text("scope")?);
    let mut base = general.first().cloned();
    for (map, table, class) in [
        ("passwd", "source.users", "posixAccount"),
        ("group", "source.groups", "posixGroup"),
        ("netgroup", "source.netgroups", "nisNetgroup"),
    ] {
        let own = bases_of(options, &format!("base {map}"))?;
        let bases = if own.is_empty() { &general } else { &own };
        match bases.first() {
            Some(first) if base.get_or_insert_with(|| first.clone()) == first && bases.len() == 1 => {}
            Some(_) => draft.set(&format!("{table}.bases"), bases.clone()),
            None if map == "netgroup" => {}
            None => draft.note(Concern::Missing, "base", "nslcd works it out, and nsswarm does not; set source.base"),
        }
        let scope = options.text(&format!("scope {map}"))?.or(general_scope.clone());
        ldap::scope(table, "scope", &scope.unwrap_or_default(), draft);

        let filter = options.text(&format!("filter {map}"))?;
        let mut parts = vec![filter.clone().unwrap_or(format!("objectClass={class}"))];
        // Not accounts.min_id, which would also hide groups, and users whose primary gid is low.
        if map == "passwd"
            && let Some(least) = options.number("nss_min_uid")?.filter(|&uid| uid > 1)
        {
            let attribute = draft.get("source.users.attributes.uid").and_then(toml::Value::as_str);
            parts.push(format!("{}>={least}", attribute.unwrap_or("uidNumber")));
        }
        // nslcd nests only through groups that pass its filter, where our schema would take any group.
        if filter.is_some() || parts.len() > 1 || map == "group" {
            draft.set(&format!("{table}.filter"), ldap::all_of(&parts));
        }
    }
    draft.set("source.base", base.unwrap_or_default());
    Ok(())
}

/// The forms of nslcd's attribute expressions that we can follow.
enum Mapping<'a> {
    Attribute(&'a str),
    /// `"${attribute:-otherwise}"`
    Either(&'a str, &'a str),
    Text(&'a str),
}

impl<'a> Mapping<'a> {
    fn parse(value: &'a str) -> Self {
        let Some(text) = value.strip_prefix('"').and_then(|text| text.strip_suffix('"')) else {
            return Self::Attribute(value);
        };
        let is_name = |word: &str| !word.is_empty() && word.chars().all(|letter| letter.is_ascii_alphanumeric());
        let inner = text.strip_prefix("${").and_then(|text| text.strip_suffix('}')).or(text.strip_prefix('$'));
        match inner.map(|inner| (inner, inner.split_once(":-"))) {
            Some((name, None)) if is_name(name) => Self::Attribute(name),
            Some((_, Some((name, otherwise)))) if is_name(name) => Self::Either(name, otherwise),
            _ => Self::Text(text),
        }
    }
}

fn attributes(options: &mut Options, draft: &mut Draft) -> anyhow::Result<()> {
    const NO_EXPRESSION: &str = "nsswarm has no equivalent of this expression";
    draft.set("source.groups.attributes.member_dn", "member");
    for (option, key) in ATTRIBUTES {
        let Some(value) = options.text(option)? else { continue };
        match Mapping::parse(&value) {
            Mapping::Attribute(name) if name.to_ascii_lowercase().starts_with("objectsid:") => {
                let cure = "ids come from SIDs only with the schema ad and id_mapping; to get nslcd's, set \
                    default_domain_sid under [source.id_ranges], and min to the offset";
                draft.note(Concern::Missing, option, cure);
            }
            Mapping::Attribute(name) | Mapping::Either(name, "$cn" | "${cn}") => draft.set(key, name),
            Mapping::Text("") if option.starts_with("map group member") => draft.set(key, ""),
            _ => draft.note(Concern::Lost, option, NO_EXPRESSION),
        }
    }

    let attribute = |key, usual: &str| draft.get(key).and_then(toml::Value::as_str).unwrap_or(usual).to_owned();
    let (name, uid) =
        (attribute("source.users.attributes.name", "uid"), attribute("source.users.attributes.uid", "uidNumber"));
    for (option, field) in [("map passwd homedirectory", "home"), ("map passwd loginshell", "shell")] {
        // nslcd leaves a missing field empty.
        draft.set(&format!("accounts.default_{field}"), "");
        let Some(value) = options.text(option)? else { continue };
        let (attribute, fixed) = match Mapping::parse(&value) {
            Mapping::Attribute(attribute) => (Some(attribute), None),
            Mapping::Either(attribute, otherwise) => (Some(attribute), Some(("default", otherwise))),
            Mapping::Text(text) => (None, Some(("override", text))),
        };
        draft.set_some(&format!("source.users.attributes.{field}"), attribute);
        if let Some((kind, text)) = fixed {
            let template = if field == "home" { home_template(text, &name, &uid) } else { Some(text.to_owned()) };
            match template.filter(|template| !template.contains(['$', '\\'])) {
                Some(template) => draft.set(&format!("accounts.{kind}_{field}"), template),
                None => draft.note(Concern::Lost, option, NO_EXPRESSION),
            }
        }
    }

    for option in ["map passwd userpassword", "map shadow userpassword"] {
        let Some(value) = options.text(option)? else { continue };
        match Mapping::parse(&value.replace(r"#{crypt\}", "").replace(r"#{CRYPT\}", "")) {
            Mapping::Attribute(name) => draft.set("source.users.attributes.password", name),
            Mapping::Text("*" | "x") => {}
            _ => draft.note(Concern::Lost, option, NO_EXPRESSION),
        }
    }
    if let Some(value) = options.text("map shadow uid")?.filter(|value| !value.eq_ignore_ascii_case(&name)) {
        draft.note(Concern::Lost, format!("map shadow uid {value}"), "a shadow record has its user's name");
    }
    Ok(())
}

/// Turns `$attribute` and `${attribute}` into `%u` and `%U`, where they are the user's name and uid.
fn home_template(text: &str, name: &str, uid: &str) -> Option<String> {
    let text = text.replace('%', "%%");
    let mut pieces = text.split('$');
    let mut template = pieces.next()?.to_owned();
    for piece in pieces {
        let (attribute, rest) = match piece.strip_prefix('{') {
            Some(opened) => opened.split_once('}')?,
            None => piece.split_at(piece.find(|letter: char| !letter.is_ascii_alphanumeric()).unwrap_or(piece.len())),
        };
        let codes = [(name.to_owned(), "%u"), (uid.to_owned(), "%U"), (format!("{name}:0:1"), "%l")];
        template.extend([codes.iter().find(|(known, _)| known.eq_ignore_ascii_case(attribute))?.1, rest]);
    }
    Some(template)
}
