//! Why a server did not finish a search, as a cause and a cure.

use nsswarm_core::text::printable;
use nsswarm_core::{Failure, MAX_FETCH_BYTES};

use super::session::SearchResult;
use super::{Remote, Result};
use crate::net::ldap::LdapResult;
use crate::net::ldap::code::*;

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

/// A search that did not finish.
pub(crate) fn search(base: &str, remote: &Remote, result: &SearchResult) -> Failure {
    let mut failure = stopped(base, remote, result);
    if result.met_a_limit() {
        failure.message += "; or set split_searches = true in [source]";
    }
    failure
}

/// As [`search`], without the advice to split it.
pub(crate) fn stopped(base: &str, remote: &Remote, result: &SearchResult) -> Failure {
    let who = remote.endpoint.reader().unwrap_or("anonymous clients");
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
        _ => refusal(base, remote, outcome),
    }
}

/// A search that the server refused for a cause other than a limit.
pub(crate) fn refusal(base: &str, remote: &Remote, outcome: &LdapResult) -> Failure {
    let reader = remote.endpoint.reader();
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
            let message = format!(
                "the server refuses an anonymous search of {base} ({said}); set bind_dn and bind_password_file, and run `nsswarm reload`"
            );
            return Failure::rejected(message).of_bind();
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
