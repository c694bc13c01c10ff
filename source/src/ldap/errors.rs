//! Why a server did not finish a search, as a cause and a cure.

use nsswarm_core::text::printable;
use nsswarm_core::{Failure, MAX_FETCH_BYTES};

use self::code::*;
use super::Result;
use super::session::SearchResult;
use crate::net::ldap::LdapResult;

/// The result codes of RFC 4511.
pub(crate) mod code {
    pub(crate) const SUCCESS: u32 = 0;
    pub(crate) const OPERATIONS_ERROR: u32 = 1;
    pub(crate) const PROTOCOL_ERROR: u32 = 2;
    pub(crate) const TIME_LIMIT: u32 = 3;
    pub(crate) const SIZE_LIMIT: u32 = 4;
    pub(crate) const REFERRAL: u32 = 10;
    pub(crate) const ADMIN_LIMIT: u32 = 11;
    pub(crate) const UNAVAILABLE_EXTENSION: u32 = 12;
    pub(crate) const UNDEFINED_ATTRIBUTE: u32 = 17;
    pub(crate) const INAPPROPRIATE_MATCHING: u32 = 18;
    pub(crate) const INVALID_SYNTAX: u32 = 21;
    pub(crate) const NO_SUCH_OBJECT: u32 = 32;
    pub(crate) const INVALID_DN: u32 = 34;
    pub(crate) const INAPPROPRIATE_AUTHENTICATION: u32 = 48;
    pub(crate) const INSUFFICIENT_ACCESS: u32 = 50;
    pub(crate) const UNWILLING: u32 = 53;
    pub(crate) const OTHER: u32 = 80;
}

/// The ways in which servers refuse a page.
pub(crate) const PAGE_REFUSALS: [u32; 3] = [ADMIN_LIMIT, UNAVAILABLE_EXTENSION, UNWILLING];
/// The ways in which servers answer a cookie that they do not know.
pub(crate) const COOKIE_REFUSALS: [u32; 5] = [
    OPERATIONS_ERROR,
    PROTOCOL_ERROR,
    UNAVAILABLE_EXTENSION,
    UNWILLING,
    OTHER,
];
/// The ways in which servers answer a filter that they cannot evaluate.
pub(crate) const FILTER_REFUSALS: [u32; 6] = [
    OPERATIONS_ERROR,
    PROTOCOL_ERROR,
    UNDEFINED_ATTRIBUTE,
    INAPPROPRIATE_MATCHING,
    INVALID_SYNTAX,
    UNWILLING,
];

/// A search that did not finish. `reader` names the client, and is `None` for an anonymous one.
pub(crate) fn search(base: &str, reader: Option<&str>, result: &SearchResult) -> Failure {
    let mut failure = stopped(base, reader, result);
    if result.met_a_limit() {
        failure.message += "; or set split_searches = true in [source]";
    }
    failure
}

/// A search that met a limit, and that no division into parts could finish.
pub(crate) fn unsplittable(base: &str, reader: Option<&str>, result: &SearchResult) -> Failure {
    let mut failure = stopped(base, reader, result);
    failure.message +=
        "; split_searches found no parts that fit the limit and are shown to cover everything";
    failure
}

fn stopped(base: &str, reader: Option<&str>, result: &SearchResult) -> Failure {
    let who = reader.unwrap_or("anonymous clients");
    let SearchResult { count, outcome, .. } = result;
    let stopped = format!("the server stopped at {count} entries under {base}");
    match outcome.code {
        TIME_LIMIT => Failure::busy(format!(
            "{stopped} (time limit); index the filter, or give {who} time=unlimited on OpenLDAP, or nsTimeLimit -1 on \
             389 Directory Server"
        )),
        SIZE_LIMIT => Failure::rejected(format!(
            "{stopped} (size limit); give {who} size.prtotal=unlimited on OpenLDAP, or nsPagedSizeLimit -1 on 389 \
             Directory Server"
        )),
        ADMIN_LIMIT => Failure::rejected(format!(
            "{stopped} (administrative limit, {}); give {who} nsLookThroughLimit and nsPagedLookThroughLimit -1 on \
             389 Directory Server, size.unchecked=unlimited on OpenLDAP, or a larger quota on a hosted directory",
            outcome.said()
        )),
        _ => refusal(base, reader, outcome),
    }
}

/// A search that the server refused for a cause other than a limit.
pub(crate) fn refusal(base: &str, reader: Option<&str>, outcome: &LdapResult) -> Failure {
    let who = reader.unwrap_or("anonymous clients");
    let said = outcome.said();
    Failure::rejected(match outcome.code {
        REFERRAL => format!(
            "the server refers {base} to {:.200}, and referrals are not followed to other servers; list that one in \
             servers",
            printable(outcome.referrals.first().map_or("another", String::as_str))
        ),
        NO_SUCH_OBJECT | INVALID_DN => {
            format!(
                "the base {base} does not exist or is hidden from {who} ({said}); check base and bind_dn"
            )
        }
        OPERATIONS_ERROR | INAPPROPRIATE_AUTHENTICATION | INSUFFICIENT_ACCESS | UNWILLING
            if reader.is_none() =>
        {
            format!(
                "the server refuses an anonymous search of {base} ({said}); set bind_dn and bind_password_file"
            )
        }
        INSUFFICIENT_ACCESS => format!("{who} may not search {base} ({said}); grant read access"),
        _ => return outcome.refusal(&format!("a search of {base}")),
    })
}

/// Refuses what has grown beyond [`MAX_FETCH_BYTES`] under `dn`.
pub(crate) fn within_limit(size: usize, dn: &str) -> Result<()> {
    if size > MAX_FETCH_BYTES {
        let (dn, limit) = (printable(dn), MAX_FETCH_BYTES >> 20);
        let message = format!("{dn} is over the limit of {limit} MiB; split it");
        return Err(Failure::rejected(message));
    }
    Ok(())
}
