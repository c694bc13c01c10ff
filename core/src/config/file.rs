//! Parses the text of the configuration file into a `Config`.

mod document;
mod shape;

use serde::Deserialize;
use serde::de::DeserializeOwned;

use self::document::Document;
use super::{Config, Invalid, Kind, Source};
use crate::text;

impl Config {
    /// As `parse`, for the bytes of a file as an editor saved it.
    pub fn decode(bytes: &[u8]) -> anyhow::Result<Self> {
        let bytes = text::decode(bytes);
        let text = String::from_utf8_lossy(&bytes);
        Document(&text)
            .check_encoding()
            .and_then(|()| Self::parse(&text))
    }

    /// An error begins with the number of the line at fault.
    pub fn parse(text: &str) -> anyhow::Result<Self> {
        let document = Document(text);
        // Which keys [source] takes depends on its kind. A tagged enum would do this in one pass, but lose the line.
        let config = match kind_of_source(&document)? {
            Some(Kind::Ldap) => read(&document, |ldap| Source::Ldap(Box::new(ldap)))?,
            Some(Kind::Nis) => read(&document, Source::Nis)?,
            Some(Kind::Files) => read(&document, Source::Files)?,
            Some(Kind::Bundle) => read(&document, Source::Bundle)?,
            None => {
                // A misspelt or missing [source] is the better explanation, if that is the cause.
                document.read::<Config<toml::Table>>()?;
                let cure =
                    r#"is missing; under [source], set it to "ldap", "nis", "files" or "bundle""#;
                return Err(document.locate(Invalid::new("source.kind", cure)));
            }
        };
        config
            .validate()
            .map_err(|invalid| document.locate(invalid))?;
        Ok(config)
    }
}

fn kind_of_source(document: &Document) -> anyhow::Result<Option<Kind>> {
    #[derive(Deserialize)]
    struct OnlySource {
        source: Option<OnlyKind>,
    }
    #[derive(Deserialize)]
    struct OnlyKind {
        kind: Option<Kind>,
    }
    let source = document.read_part::<OnlySource>()?.source;
    Ok(source.and_then(|source| source.kind))
}

/// Reads the document with `S` as the table `[source]`.
fn read<S: DeserializeOwned>(
    document: &Document,
    wrap: impl FnOnce(S) -> Source,
) -> anyhow::Result<Config> {
    let config = document.read::<Config<S>>()?;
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
