//! Why a server did not finish a search, as a cause and a cure.

use nsswarm_core::failure::Failure;
use nsswarm_core::text::printable;

use crate::net::ldap::Outcome;

/// The result codes of RFC 4511.
pub mod code {
    pub const SUCCESS: u32 = 0;
    pub const OPERATIONS_ERROR: u32 = 1;
    pub const PROTOCOL_ERROR: u32 = 2;
    pub const TIME_LIMIT: u32 = 3;
    pub const SIZE_LIMIT: u32 = 4;
    pub const REFERRAL: u32 = 10;
    pub const ADMIN_LIMIT: u32 = 11;
    pub const UNAVAILABLE_EXTENSION: u32 = 12;
    pub const UNDEFINED_ATTRIBUTE: u32 = 17;
    pub const INAPPROPRIATE_MATCHING: u32 = 18;
    pub const INVALID_SYNTAX: u32 = 21;
    pub const NO_SUCH_OBJECT: u32 = 32;
    pub const INVALID_DN: u32 = 34;
    pub const INAPPROPRIATE_AUTHENTICATION: u32 = 48;
    pub const INSUFFICIENT_ACCESS: u32 = 50;
    pub const UNWILLING: u32 = 53;
    pub const OTHER: u32 = 80;
}

/// Whether this is one of the ways in which servers answer a cookie that they do not know.
pub fn may_reject_a_cookie(outcome: &Outcome) -> bool {
    use code::*;
    [
        OPERATIONS_ERROR,
        PROTOCOL_ERROR,
        UNAVAILABLE_EXTENSION,
        UNWILLING,
        OTHER,
    ]
    .contains(&outcome.code)
}

/// Whether this is one of the ways in which servers answer a filter that they cannot evaluate.
pub fn may_reject_a_filter(outcome: &Outcome) -> bool {
    use code::*;
    [
        OPERATIONS_ERROR,
        PROTOCOL_ERROR,
        UNDEFINED_ATTRIBUTE,
        INAPPROPRIATE_MATCHING,
        INVALID_SYNTAX,
        UNWILLING,
    ]
    .contains(&outcome.code)
}

/// A search that ended after `count` entries. `reader` names the client, and is `None` for an anonymous one.
pub fn search(base: &str, reader: Option<&str>, count: usize, outcome: &Outcome) -> Failure {
    let mut failure = stopped(base, reader, count, outcome);
    if matches!(outcome.code, code::SIZE_LIMIT | code::ADMIN_LIMIT) {
        failure.message += "; or set split_searches = true in [source]";
    }
    failure
}

/// A search that met a limit, and that no division into parts could finish.
pub fn unsplittable(base: &str, reader: Option<&str>, count: usize, outcome: &Outcome) -> Failure {
    let mut failure = stopped(base, reader, count, outcome);
    failure.message +=
        "; split_searches found no parts that fit the limit and are shown to cover everything";
    failure
}

fn stopped(base: &str, reader: Option<&str>, count: usize, outcome: &Outcome) -> Failure {
    let who = reader.unwrap_or("anonymous clients");
    let stopped = format!("the server stopped at {count} entries under {base}");
    match outcome.code {
        code::TIME_LIMIT => Failure::busy(format!(
            "{stopped} (time limit); index the filter, or give {who} time=unlimited on OpenLDAP, or nsTimeLimit -1 on \
             389 Directory Server"
        )),
        code::SIZE_LIMIT => Failure::rejected(format!(
            "{stopped} (size limit); give {who} size.prtotal=unlimited on OpenLDAP, or nsPagedSizeLimit -1 on 389 \
             Directory Server"
        )),
        code::ADMIN_LIMIT => Failure::rejected(format!(
            "{stopped} (administrative limit, {}); give {who} nsLookThroughLimit and nsPagedLookThroughLimit -1 on \
             389 Directory Server, size.unchecked=unlimited on OpenLDAP, or a larger quota on a hosted directory",
            outcome.said()
        )),
        _ => refusal(base, reader, outcome),
    }
}

/// A search that the server refused for a cause other than a limit.
pub fn refusal(base: &str, reader: Option<&str>, outcome: &Outcome) -> Failure {
    use code::*;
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

/// Refuses what has grown beyond `limit` bytes under `dn`.
pub fn within_limit(size: usize, limit: usize, dn: &str) -> Result<(), Failure> {
    if size > limit {
        let dn = printable(dn);
        return Err(Failure::rejected(format!(
            "{dn} is over the limit of {} MiB; split it",
            limit >> 20
        )));
    }
    Ok(())
}
