//! Parses the configuration file into a `Config`.

use anyhow::Result;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::document::Document;
use super::values::{Invalid, require};
use super::{Access, Config, DEFAULT_SOURCE, SITE_SOURCE, Source, SourceConfig, invalid};
use crate::packed::SourceId;

/// Every optional table with its required keys. The `Config` that this gives shows which keys
/// exist, so that no list of them can fall behind the types.
const EVERY_TABLE: &str = r#"
    automount = {}
    sudo = {}
    subids = {}
    publish = { directory = "", signing_key_file = "" }
    seed = { directory = "", public_key_files = [] }
"#;
/// The same for any kind of source.
const EVERY_SOURCE: &str = r#"
    source = { kind = "files", directory = "", urls = [], public_key_files = [], ipa = {} }
"#;

/// The tables that a source may have of its own, with the keys that it may not have there.
const OWN_TABLES: [(&str, &[&str]); 3] = [
    ("accounts", &[]),
    ("access", &["scope", "node_name", "max_age"]),
    (
        "refresh",
        &["stale_after", "on_miss", "miss_timeout", "negative_ttl"],
    ),
];

/// The keys that every kind of source has.
#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
struct CommonKeys {
    name: Option<String>,
    members_from: Vec<String>,
    sudo_rules: Option<bool>,
}

#[derive(Deserialize, Serialize)]
struct OneSource<S> {
    source: S,
}

impl Config {
    /// As `parse`, for a file in UTF-8, or in UTF-16 with a byte-order mark.
    pub fn decode(bytes: &[u8]) -> Result<Self> {
        Self::parse(&super::document::text_of(bytes)?)
    }

    /// An error begins with the number of the line at fault.
    pub fn parse(text: &str) -> Result<Self> {
        let mut document = Document::parse(text)?;
        let tables = document.take(&[], "source").each("source");
        if let Some(one_too_many) = tables.get(SourceId::LIMIT - 1) {
            let cure = format!(
                "is past the limit of {} sources; use fewer",
                SourceId::LIMIT - 1
            );
            return Err(one_too_many.locate(invalid("source", &cure)));
        }
        let mut config = read_settings(&document, tables.first())?;
        for table in &tables {
            let (source, access) = read_source(table, &document, tables.len())?;
            if access != Access::default() {
                config.access.by_source.insert(source.name.clone(), access);
            }
            config.accounts.shadow |= source.accounts.shadow;
            config.accounts.ssh_keys |= source.accounts.ssh_keys;
            config.sources.push(source);
        }
        for (place, table) in tables.iter().enumerate() {
            check_among(&config.sources, place).map_err(|fault| table.locate(fault))?;
        }
        if tables.is_empty() || config.bundle().is_none() {
            let site = SourceConfig::site(&config.sources, &config.accounts, &config.refresh);
            config.sources.push(site);
        }
        config.validate().map_err(|fault| document.locate(fault))?;
        Ok(config)
    }
}

/// A `Config` with every key, and with those of `source`.
fn example<S: DeserializeOwned + Serialize>() -> Result<Value> {
    let config: Config = Document::parse(EVERY_TABLE)?.deserialize(&mut |_| {})?;
    let own: OneSource<S> = Document::parse(EVERY_SOURCE)?.deserialize(&mut |_| {})?;
    let mut example = serde_json::to_value(config)?;
    example["source"] = serde_json::to_value(own.source)?;
    example["source"]["name"] = "".into();
    example["source"]["members_from"] = Value::Array(Vec::new());
    example["source"]["sudo_rules"] = true.into();
    Ok(example)
}

fn kind_of<'a>(table: &'a Document) -> Option<&'a str> {
    table.find(&["source", "kind"]).1?.as_str()
}

/// Reads all but the sources. A key that belongs to one is looked for among those of `source`.
fn read_settings(document: &Document, source: Option<&Document>) -> Result<Config> {
    let example = match source.and_then(kind_of) {
        Some("nis") => example::<super::Nis>()?,
        Some("files") => example::<super::Files>()?,
        Some("bundle") => example::<super::Bundle>()?,
        _ => example::<Box<super::Ldap>>()?,
    };
    let config: Config = document.read(&example)?;
    let cure = "is no key; write [source.access] below that source";
    require(config.access.by_source.is_empty(), "access.by_source", cure)
        .and_then(|()| config.access.validate())
        .map_err(|fault| document.locate(fault))?;
    Ok(config)
}

/// Reads one of `count` sources, and its access rules. `settings` is the rest of the file.
fn read_source(
    table: &Document,
    settings: &Document,
    count: usize,
) -> Result<(SourceConfig, Access)> {
    refuse_name_in_header(table)?;
    let mut rest = table.clone();
    let mut own_settings = settings.clone();
    own_settings.take(&[], "access");
    for (name, barred_keys) in OWN_TABLES {
        for key in barred_keys {
            if table.find(&["source", name, key]).1.is_some() {
                let cure = format!("is the same for every source; move it under [{name}]");
                return Err(table.locate(invalid(&format!("source.{name}.{key}"), &cure)));
            }
        }
        own_settings.overlay(rest.take(&["source"], name));
    }
    let mut common = rest.take(&["source"], "name");
    common.overlay(rest.take(&["source"], "members_from"));
    common.overlay(rest.take(&["source"], "sudo_rules"));
    let common: CommonKeys = common.read(&serde_json::to_value(CommonKeys::default())?)?;
    let own = read_settings(&own_settings, Some(table))?;
    own_settings.overlay(table.clone());
    let kind = read_kind(&rest)?;
    let is_ldap = matches!(kind, Source::Ldap(_));
    let is_named = common.name.is_some() || count == 1;
    let source = SourceConfig {
        name: common.name.unwrap_or(DEFAULT_SOURCE.into()),
        kind,
        members_from: common.members_from,
        sudo_rules: common.sudo_rules.unwrap_or(true),
        accounts: own.accounts,
        refresh: own.refresh,
    };
    let check = || {
        let cure = r#"is missing; give each of several sources one, such as "campus""#;
        require(is_named, "source.name", cure)?;
        let cure = "needs an LDAP source; remove it";
        require(
            is_ldap || own.access.filter.is_none(),
            "access.filter",
            cure,
        )?;
        require(is_ldap || !own.access.hbac, "access.hbac", cure)?;
        let is_bundle = matches!(source.kind, Source::Bundle(_));
        let cure = "has no effect on a bundle node; move these keys under [access]";
        require(
            !is_bundle || own.access == Access::default(),
            "source.access",
            cure,
        )?;
        source.validate()
    };
    check().map_err(|fault| own_settings.locate(fault))?;
    Ok((source, own.access))
}

/// Refuses a header such as `[source.guests]` or `[source.guests.accounts]`.
fn refuse_name_in_header(table: &Document) -> Result<()> {
    let keys = table.find(&["source"]).1.and_then(|it| it.as_table());
    for name in keys.into_iter().flat_map(|it| it.keys()) {
        let name = &**name.get_ref();
        let is_table = |key| {
            table
                .find(&["source", name, key])
                .1
                .is_some_and(|it| it.is_table())
        };
        let has_kind = table.find(&["source", name, "kind"]).1.is_some();
        if has_kind || OWN_TABLES.iter().any(|(own, _)| is_table(own)) {
            let cure = format!(
                "has a source's name in a header; write [[source]] with name = {name:?}, and below \
                 it tables such as [source.accounts]"
            );
            return Err(table.locate(invalid(&format!("source.{name}"), &cure)));
        }
    }
    Ok(())
}

/// The keys of a source depend on its kind. A tagged enum would lose the line of an error.
fn read_kind(table: &Document) -> Result<Source> {
    fn read<S: DeserializeOwned + Serialize>(table: &Document) -> Result<S> {
        Ok(table.read::<OneSource<S>>(&example::<S>()?)?.source)
    }
    for key in ["kind", "schema"] {
        let value = table.find(&["source", key]).1.and_then(|it| it.as_str());
        let cure = match value.unwrap_or_default().to_ascii_lowercase().as_str() {
            "ipa" | "freeipa" => {
                r#"cannot name FreeIPA; write kind = "ldap" and schema = "rfc2307bis", and add the table [source.ipa]"#
            }
            "ad" if key == "kind" => {
                r#"cannot name Active Directory; write kind = "ldap" and schema = "ad""#
            }
            _ => continue,
        };
        return Err(table.locate(invalid(&format!("source.{key}"), cure)));
    }
    match kind_of(table) {
        Some("ldap") => read(table).map(Source::Ldap),
        Some("nis") => read(table).map(Source::Nis),
        Some("files") => read(table).map(Source::Files),
        Some("bundle") => read(table).map(Source::Bundle),
        other => {
            // A [source] that is no table is the better explanation, if that is the cause.
            read::<toml::Table>(table)?;
            let fault = other.map_or("missing".to_owned(), |kind| format!("{kind:?}"));
            let cure = r#"under [source], set it to "ldap", "nis", "files" or "bundle""#;
            Err(table.locate(invalid("source.kind", &format!("is {fault}; {cure}"))))
        }
    }
}

/// Checks the source at `place` against the others.
fn check_among(sources: &[SourceConfig], place: usize) -> Result<(), Invalid> {
    let source = &sources[place];
    let is_new = sources[..place].iter().all(|it| it.name != source.name);
    require(
        is_new,
        "source.name",
        "is that of an earlier source; choose another",
    )?;
    let is_bundle = matches!(source.kind, Source::Bundle(_));
    let cure = r#"is "bundle", which stands alone; give the other sources to its head"#;
    require(!is_bundle || sources.len() == 1, "source.kind", cure)?;
    for name in &source.members_from {
        let is_other = *name == SITE_SOURCE
            || (*name != source.name && sources.iter().any(|it| it.name == *name));
        let cure = format!("holds {name:?}, which is no other source's name; correct it");
        require(is_other, "source.members_from", &cure)?;
    }
    Ok(())
}
