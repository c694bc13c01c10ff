//! nslcd.conf.

mod access;
mod attributes;
mod valid_names;

use anyhow::Result;
use nsswarm_core::ldap_filter;

use super::options::{self, Options, Rest};
use super::{Host, NewConfig, Note, ldap};

/// nslcd's maps, without the plural endings that it also takes.
const MAPS: [&str; 11] = [
    "passwd", "group", "shadow", "netgroup", "alias", "ether", "host", "network", "protocol",
    "rpc", "service",
];

const REST: Rest = Rest {
    lost: &[
        ("deref", "never", ldap::NO_ALIASES),
        (
            "tls_crlcheck, tls_crlfile",
            "none",
            "nsswarm does not check revocation lists",
        ),
        (
            "map shadow *, filter shadow",
            "",
            "expiry is read from each user's own entry, as RFC 2307 has it",
        ),
    ],
    jobs: &[
        (
            "authentication",
            "pam_authc_*, pam_password_prohibit_message, rootpwmod*",
        ),
        (
            "other maps",
            "* alias*, * ether*, * host*, * network*, * protocol*, * rpc*, * service*",
        ),
    ],
    harmless: "threads, uid, gid, log, ldap_version, *timelimit, reconnect_*, pagesize, cache, sasl_*, krb5_ccname, \
        binddn, bindpw, tls_ciphers, tls_randfile, tls_reqsan, nss_disable_enumeration, base shadow, scope shadow, \
        map group userpassword",
};

pub(crate) fn import(bytes: &[u8], host: &Host) -> Result<NewConfig> {
    let mut options = parse(bytes)?;
    let mut new = NewConfig::empty();
    connection(&mut options, host, &mut new)?;
    let has_hash_in_passwd = options.differs("map passwd userpassword", r#""*" "x""#);
    id_offsets(&mut options, &mut new)?;
    attributes::import(&mut options, &mut new)?;
    let general_bases = searches(&mut options, host, &mut new)?;
    accounts(&mut options, &mut new)?;

    // A file from another host says nothing of that host's nsswitch.conf, so ageing is kept unless
    // it is plainly unused.
    let asks = |database| host.nsswitch.reaches(database, "ldap");
    if asks("shadow") || !asks("passwd") {
        new.set("accounts.shadow", true);
        let reason = "it is on, so that pam_unix still checks a password's age";
        new.note(Note::Remark, "shadow", reason);
    } else if has_hash_in_passwd && new.has("source.users.attributes.password") {
        new.set("accounts.shadow", true);
        let change = "it is on to serve the hashes, so pam_unix begins to check a password's age";
        new.note(Note::Remark, "shadow", change);
    }
    access::import(&mut options, &general_bases, host, &mut new);
    if new.has("accounts.shadow") {
        attributes::note_mapped_ageing(&mut options, &mut new);
    }
    options.explain_rest(&REST, &mut new);
    Ok(new)
}

/// A map's name, and in `map` the attribute's, become part of the key, as in `base passwd` and
/// `map group member`.
fn parse(bytes: &[u8]) -> Result<Options> {
    let mut settings = Options::default();
    for (location, line) in options::lines(bytes) {
        let (word, mut value) = options::split_word(&line);
        let mut key = options::name(&location, word)?;
        if value.is_empty() {
            anyhow::bail!("{location} has no value; mend it or make it a comment");
        }
        let (word, rest) = options::split_word(value);
        let word = String::from_utf8_lossy(word).to_ascii_lowercase();
        let is_word = |map: &&str| matches!(word.strip_prefix(map), Some("" | "s" | "es"));
        let map = MAPS.into_iter().find(is_word);
        if let ("base" | "scope" | "filter" | "map", Some(map)) = (key.as_str(), map) {
            (key, value) = (format!("{key} {map}"), rest);
            if key.starts_with("map") {
                let (attribute, rest) = options::split_word(value);
                let attribute =
                    options::name(&location, attribute)?.replace("uniquemember", "member");
                (key, value) = (format!("{key} {attribute}"), rest);
            }
        }
        settings.add(location, key, value);
    }
    Ok(settings)
}

/// Carries over which servers to ask, as whom, and over what.
fn connection(options: &mut Options, host: &Host, new: &mut NewConfig) -> Result<()> {
    servers(options, host, new)?;
    let mechanism = options.text("sasl_mech")?;
    let uses_kerberos = mechanism.as_deref().is_some_and(ldap::is_kerberos);
    if uses_kerberos {
        new.set("source.keytab", ldap::HOST_KEYTAB);
        let choice = "nslcd is handed a ticket, and nsswarm gets its own from the host's keytab; \
            set source.keytab and source.principal for another";
        new.note(Note::Remark, "sasl_mech", choice);
    } else {
        ldap::bind_as(options, ["binddn", "bindpw"], new)?;
    }
    let file = options.text("tls_cacertfile")?;
    let older_spelling = options.text("tls_cacert")?;
    let folder = options.text("tls_cacertdir")?;
    new.set_authorities(file.or(older_spelling).into_iter().chain(folder).collect());
    ldap::tls(options, ["tls_reqcert", "tls_cert", "tls_key"], new)?;
    if mechanism.is_some() && !uses_kerberos {
        ldap::other_mechanism("sasl_mech", new);
    }
    if options.flag("referrals")? != Some(false) {
        ldap::note_referrals("referrals", new);
    }
    Ok(())
}

fn servers(options: &mut Options, host: &Host, new: &mut NewConfig) -> Result<()> {
    let ssl = options.choice("ssl", "on off start_tls starttls yes no true false 1 0")?;
    let wants_ldaps = matches!(ssl, Some("on" | "yes" | "true" | "1"));
    let mut starts_tls = matches!(ssl, Some("start_tls" | "starttls"));
    let mut addresses = Vec::new();
    let mut domain = None;
    for word in options.words("uri")? {
        let word = word.to_ascii_lowercase();
        let (scheme, rest) = word.split_once(':').unwrap_or((&word, ""));
        match scheme {
            "dns" | "dnsldaps" => {
                addresses.push(ldap::DISCOVERED.to_owned());
                domain = match rest {
                    "" => host.dns_domain(),
                    named => Some(named.to_owned()),
                };
                // nsswarm finds the plain port in DNS, so StartTLS takes the place of ldaps.
                starts_tls |= wants_ldaps || scheme == "dnsldaps";
            }
            "ldap" if wants_ldaps => addresses.push(format!("ldaps:{rest}")),
            _ => addresses.push(word),
        }
    }
    ldap::servers("uri", &addresses, domain.as_deref(), new);
    new.set_flag("source.start_tls", starts_tls);
    Ok(())
}

/// Returns the bases that are given for all maps.
fn searches(options: &mut Options, host: &Host, new: &mut NewConfig) -> Result<Vec<String>> {
    let general = bases_in(options, "base", host)?;
    let users = bases_in(options, "base passwd", host)?;
    let groups = bases_in(options, "base group", host)?;
    let netgroups = bases_in(options, "base netgroup", host)?;
    ldap::bases(&general, [&users, &groups, &netgroups], new);

    let general_scope = options.text("scope")?.unwrap_or_default();
    for (map, table) in [
        ("passwd", "source.users"),
        ("group", "source.groups"),
        ("netgroup", "source.netgroups"),
    ] {
        let own_scope = options.text(&format!("scope {map}"))?;
        let scope = own_scope.as_ref().unwrap_or(&general_scope);
        ldap::scope(table, "scope", scope, new);
        let key = format!("{table}.filter");
        match options.text(&format!("filter {map}"))? {
            Some(own) => new.set(&key, ldap_filter::all_of(&[own])),
            // nslcd nests only through groups that pass its filter, where our schema would take any
            // group.
            None if map == "group" => new.set(&key, "(objectClass=posixGroup)"),
            None => {}
        }
    }

    // nslcd reads memberUid and member alike, and nests to any depth or not at all.
    new.set("source.schema", "rfc2307bis");
    let nests = options.flag("nss_nested_groups")? == Some(true);
    new.set("source.nesting", if nests { i64::from(u8::MAX) } else { 0 });
    Ok(general)
}

/// The word `DOMAIN` stands for the host's DNS domain. Anything else that is no DN has the server
/// asked.
fn bases_in(options: &mut Options, key: &str, host: &Host) -> Result<Vec<String>> {
    let mut bases = Vec::new();
    for setting in options.all(key) {
        let text = setting.text()?;
        if text.contains('=') {
            bases.push(text.trim_matches([',', ' ']).to_owned());
        } else if text.eq_ignore_ascii_case("domain") {
            bases.extend(host.dns_domain().as_deref().map(ldap::dn_of_domain));
        }
    }
    Ok(bases)
}

fn id_offsets(options: &mut Options, new: &mut NewConfig) -> Result<()> {
    for key in ["uid_offset", "gid_offset"] {
        if let Some(offset @ 1..) = options.number(&format!("nss_{key}"))? {
            new.set(&format!("source.{key}"), i64::from(offset));
        }
    }
    Ok(())
}

fn accounts(options: &mut Options, new: &mut NewConfig) -> Result<()> {
    // Not accounts.min_id, which would also hide groups, and users whose primary gid is low.
    if let Some(least @ 2..) = options.number("nss_min_uid")? {
        new.set("accounts.min_uid", i64::from(least));
    }
    let ignores_case = options.flag("ignorecase")? == Some(true);
    new.set_flag("accounts.fold_case", ignores_case);
    new.set_flag("accounts.keep_case", ignores_case);
    valid_names::import(options, new)?;
    let change = "nslcd also finds a netgroup by a second cn, and nsswarm does not; \
        check the names in exports and access.conf";
    new.note(Note::Remark, "other names of netgroups", change);
    if options.flag("nss_getgrent_skipmembers")? == Some(true) {
        new.set("accounts.list_members", false);
    }
    new.set("accounts.exact_members", true);
    ignored_members(options, new)
}

/// Carries over the users for whom nslcd looks up no groups. They are local accounts as a rule.
fn ignored_members(options: &mut Options, new: &mut NewConfig) -> Result<()> {
    const OPTION: &str = "nss_initgroups_ignoreusers";
    let mut names = options.words(OPTION)?;
    names.retain(|name| name != "root");
    if !names.is_empty() {
        new.set("accounts.local_members", false);
    }
    names.retain(|name| !name.eq_ignore_ascii_case("ALLLOCAL"));
    if !names.is_empty() {
        let effect = "no local account gets a directory group now, whether this names it or not, \
            and a directory user gets theirs even if it does";
        new.note(Note::Lost, OPTION, effect);
    }
    Ok(())
}
