//! Values with a syntax of their own.

use std::net::SocketAddr;
use std::time::Duration;

use serde::de::{Deserialize, Deserializer, Error};

use super::Invalid;

/// Keeps every sum of a clock reading and a setting far from overflow.
const LONGEST: Duration = Duration::from_hours(24 * 365 * 100);

fn parse_duration<E: Error>(value: toml::Value) -> Result<Duration, E> {
    match value.as_str().map(humantime::parse_duration) {
        Some(Ok(duration)) => Ok(duration.min(LONGEST)),
        _ => Err(E::custom(
            r#"not a duration; write a number and a unit in quotes, such as "500ms", "60s" or "2h""#,
        )),
    }
}

pub fn duration<'de, D: Deserializer<'de>>(input: D) -> Result<Duration, D::Error> {
    parse_duration(toml::Value::deserialize(input)?)
}

pub fn duration_or_never<'de, D: Deserializer<'de>>(
    input: D,
) -> Result<Option<Duration>, D::Error> {
    let value = toml::Value::deserialize(input)?;
    if value.as_str() == Some("never") {
        Ok(None)
    } else {
        parse_duration(value).map(Some)
    }
}

pub fn address_or_off<'de, D: Deserializer<'de>>(input: D) -> Result<Option<SocketAddr>, D::Error> {
    match String::deserialize(input)?.as_str() {
        "off" => Ok(None),
        text => text.parse().map(Some).map_err(|_| {
            D::Error::custom(r#"not an address; write an IP address and a port, such as "127.0.0.1:19276", or "off""#)
        }),
    }
}

pub fn urls(key: &'static str, urls: &[String], schemes: &[&str]) -> Result<(), Invalid> {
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
