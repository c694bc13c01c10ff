//! Server addresses as people write them.

use std::net::IpAddr;

/// Reads `host`, `host:port`, an IPv6 address or `[address]:port`.
pub fn split_address(text: &str) -> Result<(&str, Option<u16>), String> {
    let bad = || {
        format!(
            "holds {text:?}, which is no host; write a name or an address, with :port if it is fixed"
        )
    };
    let (host, port) = match text.rsplit_once(':') {
        Some((host, port)) if text.parse::<IpAddr>().is_err() && !text.ends_with(']') => {
            (host, Some(port.parse().map_err(|_| bad())?))
        }
        _ => (text, None),
    };
    let host = host.trim_start_matches('[').trim_end_matches(']');
    if host.is_empty() || host.contains([' ', '/', ',']) {
        return Err(bad());
    }
    Ok((host, port))
}

#[cfg(test)]
mod tests {
    use super::split_address;

    #[test]
    fn addresses_are_read_in_every_form() {
        assert_eq!(split_address("nis1"), Ok(("nis1", None)));
        assert_eq!(split_address("nis1:834"), Ok(("nis1", Some(834))));
        assert_eq!(split_address("::1"), Ok(("::1", None)));
        assert_eq!(split_address("[::1]:834"), Ok(("::1", Some(834))));
        for text in ["", "a b", "nis://a", "a:b"] {
            assert!(split_address(text).is_err(), "{text}");
        }
    }
}
