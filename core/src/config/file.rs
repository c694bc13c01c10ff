//! Parses the configuration file into a `Config`.

use anyhow::{Result, bail};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::document::Document;
use super::{Config, Source, invalid};

/// Every optional table with its required keys, for any kind of source. The `Config` that this
/// gives shows which keys exist, so that no list of them can fall behind the types.
const EVERY_TABLE: &str = r#"
    source = { kind = "files", directory = "", urls = [], public_key_files = [] }
    automount = {}
    publish = { directory = "", signing_key_file = "" }
    seed = { directory = "", public_key_files = [] }
"#;

impl Config {
    /// As `parse`, for a file in UTF-8, or in UTF-16 with a byte-order mark.
    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let bytes = crate::text::decode(bytes);
        let text = String::from_utf8_lossy(&bytes);
        let is_damaged = |line: &str| line.contains([char::REPLACEMENT_CHARACTER, '\0']);
        if let Some(index) = text.lines().position(is_damaged) {
            let line = index + 1;
            bail!("line {line}: is not UTF-8; save the file as UTF-8, or convert it with iconv");
        }
        Self::parse(&text)
    }

    /// An error begins with the number of the line at fault.
    pub fn parse(text: &str) -> Result<Self> {
        let document = Document::parse(text)?;
        // The keys of [source] depend on its kind. A tagged enum would lose the line of an error.
        let (_, kind) = document.find(&["source", "kind"]);
        let config = match kind.and_then(|kind| kind.as_str()) {
            Some("ldap") => read(&document, Source::Ldap)?,
            Some("nis") => read(&document, Source::Nis)?,
            Some("files") => read(&document, Source::Files)?,
            Some("bundle") => read(&document, Source::Bundle)?,
            other => {
                // A misspelt or missing [source] is the better explanation, if that is the cause.
                read_with::<toml::Table>(&document)?;
                let fault = other.map_or("missing".to_owned(), |kind| format!("{kind:?}"));
                let cure = r#"under [source], set it to "ldap", "nis", "files" or "bundle""#;
                let fault = invalid("source.kind", &format!("is {fault}; {cure}"));
                return Err(document.locate(fault));
            }
        };
        config.validate().map_err(|fault| document.locate(fault))?;
        Ok(config)
    }
}

/// Reads the document with `S` as the table `[source]`.
fn read_with<S: DeserializeOwned + Serialize>(document: &Document) -> Result<Config<S>> {
    let example: Config<S> = Document::parse(EVERY_TABLE)?.deserialize(&mut |_| {})?;
    document.read(&serde_json::to_value(example)?)
}

fn read<S: DeserializeOwned + Serialize>(from: &Document, wrap: fn(S) -> Source) -> Result<Config> {
    let config = read_with(from)?;
    Ok(Config {
        source: wrap(config.source),
        accounts: config.accounts,
        access: config.access,
        automount: config.automount,
        refresh: config.refresh,
        serve: config.serve,
        publish: config.publish,
        seed: config.seed,
        metrics: config.metrics,
    })
}
