//! Values with a syntax of their own, and the error for a value that cannot work.

use std::fmt::Display;
use std::net::SocketAddr;
use std::time::Duration;

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serializer};

/// Keeps every sum of a clock reading and a setting far from overflow.
const LONGEST: Duration = Duration::from_hours(24 * 365 * 100);

/// A value that has the right type and still cannot work.
#[derive(Debug)]
pub(super) struct Invalid {
    pub(super) key: &'static str,
    pub(super) complaint: String,
}

impl Invalid {
    /// `key` is dotted, as in `source.base`. The complaint continues a sentence that begins with
    /// it.
    pub(super) fn new(key: &'static str, complaint: impl Display) -> Self {
        Self {
            key,
            complaint: complaint.to_string(),
        }
    }
}

pub(super) fn require(holds: bool, key: &'static str, complaint: &str) -> Result<(), Invalid> {
    if holds {
        Ok(())
    } else {
        Err(Invalid::new(key, complaint))
    }
}

fn parse_duration<E: Error>(value: toml::Value) -> Result<Duration, E> {
    match value.as_str().map(humantime::parse_duration) {
        Some(Ok(duration)) => Ok(duration.min(LONGEST)),
        _ => Err(E::custom(
            r#"not a duration; write a number and a unit in quotes, such as "500ms", "60s" or "2h""#,
        )),
    }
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

pub(super) fn urls(key: &'static str, urls: &[String], schemes: &[&str]) -> Result<(), Invalid> {
    let cure = format!("begin each with {}://", schemes.join(":// or "));
    if urls.is_empty() {
        return Err(Invalid::new(
            key,
            format!("is empty; list at least one, and {cure}"),
        ));
    }
    let usable = |url: url::Url| {
        schemes.contains(&url.scheme()) && (url.has_host() || url.scheme() == "file")
    };
    match urls
        .iter()
        .find(|text| !url::Url::parse(text).is_ok_and(usable))
    {
        Some(text) => Err(Invalid::new(
            key,
            format!("holds {text:?}, which is no usable URL; {cure}"),
        )),
        None => Ok(()),
    }
}
