//! Values with a syntax of their own, and the error for a value that cannot work.

use std::net::SocketAddr;
use std::time::Duration;

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serializer};

/// Keeps every sum of a clock reading and a setting far from overflow.
const LONGEST: Duration = Duration::from_hours(24 * 365 * 100);

/// A value that has the right type and still cannot work.
pub(super) struct Invalid {
    /// Dotted, as in `source.base`.
    pub(super) key: String,
    /// Continues a sentence that begins with the key.
    pub(super) complaint: String,
}

pub(super) fn invalid(key: &str, complaint: &str) -> Invalid {
    let (key, complaint) = (key.to_owned(), complaint.to_owned());
    Invalid { key, complaint }
}

pub(super) fn require(holds: bool, key: &str, complaint: &str) -> Result<(), Invalid> {
    if !holds {
        return Err(invalid(key, complaint));
    }
    Ok(())
}

fn parse_duration<E: Error>(value: toml::Value) -> Result<Duration, E> {
    let complaint =
        r#"not a duration; write a number and a unit in quotes, such as "500ms", "60s" or "2h""#;
    let duration = humantime::parse_duration(value.as_str().unwrap_or_default());
    Ok(duration.map_err(|_| E::custom(complaint))?.min(LONGEST))
}

/// A duration such as `"60s"`.
pub(super) mod duration {
    use super::*;

    pub(crate) fn deserialize<'de, D: Deserializer<'de>>(input: D) -> Result<Duration, D::Error> {
        parse_duration(toml::Value::deserialize(input)?)
    }

    pub(crate) fn serialize<S: Serializer>(value: &Duration, out: S) -> Result<S::Ok, S::Error> {
        out.collect_str(&humantime::format_duration(*value))
    }
}

/// A duration, or `"never"`.
pub(super) mod duration_or_never {
    use super::*;

    type Limit = Option<Duration>;

    pub(crate) fn deserialize<'de, D: Deserializer<'de>>(input: D) -> Result<Limit, D::Error> {
        match toml::Value::deserialize(input)? {
            value if value.as_str() == Some("never") => Ok(None),
            value => parse_duration(value).map(Some),
        }
    }

    pub(crate) fn serialize<S: Serializer>(value: &Limit, out: S) -> Result<S::Ok, S::Error> {
        match value {
            Some(limit) => duration::serialize(limit, out),
            None => out.serialize_str("never"),
        }
    }
}

/// A path, or a list of them.
pub(super) mod paths {
    use std::path::PathBuf;

    use serde::Serialize;

    use super::*;

    pub(crate) fn deserialize<'de, D: Deserializer<'de>>(
        input: D,
    ) -> Result<Vec<PathBuf>, D::Error> {
        let complaint = r#"not a path; write one in quotes, or a list such as ["/a", "/b"]"#;
        match toml::Value::deserialize(input)? {
            toml::Value::String(path) => Ok(vec![path.into()]),
            list => list.try_into().map_err(|_| D::Error::custom(complaint)),
        }
    }

    pub(crate) fn serialize<S: Serializer>(paths: &[PathBuf], out: S) -> Result<S::Ok, S::Error> {
        match paths {
            [] => out.serialize_none(),
            [path] => path.serialize(out),
            _ => paths.serialize(out),
        }
    }
}

pub(super) fn address_or_off<'de, D: Deserializer<'de>>(
    input: D,
) -> Result<Option<SocketAddr>, D::Error> {
    match String::deserialize(input)?.as_str() {
        "off" => Ok(None),
        text => text.parse().map(Some).map_err(|_| {
            D::Error::custom(r#"not an address; write an IP address and a port, such as "127.0.0.1:19276", or "off""#)
        }),
    }
}

pub(super) fn urls(key: &str, urls: &[String], schemes: &[&str]) -> Result<(), Invalid> {
    let cure = format!("begin each with {}://", schemes.join(":// or "));
    let complaint = format!("is empty; list at least one, and {cure}");
    require(!urls.is_empty(), key, &complaint)?;
    let usable = |url: url::Url| {
        schemes.contains(&url.scheme()) && (url.has_host() || url.scheme() == "file")
    };
    for text in urls {
        let complaint = format!("holds {text:?}, which is no usable URL; {cure}");
        require(url::Url::parse(text).is_ok_and(usable), key, &complaint)?;
    }
    Ok(())
}
