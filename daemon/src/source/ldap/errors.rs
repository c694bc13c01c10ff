//! What went wrong in a conversation, as a cause and a cure.

use ldap3::{LdapError, LdapResult};
use rustls::CertificateError;

use crate::source::Failure;
use crate::text::printable;

pub const TIME_LIMIT: u32 = 3;
pub const SIZE_LIMIT: u32 = 4;
pub const ADMIN_LIMIT: u32 = 11;
pub const UNAVAILABLE_EXTENSION: u32 = 12;
pub const UNWILLING: u32 = 53;

const DROPPED: &str = "the server dropped the connection";

pub fn malformed() -> Failure {
    Failure::rejected("the answer is not valid LDAP; check the port, and whether it needs ldaps:// or ldap://")
}

/// The server's own words, which may be long or hold anything.
fn said(result: &LdapResult) -> String {
    match printable(result.text.trim_end_matches(['\0', '\n'])) {
        text if text.is_empty() => format!("result {}", result.rc),
        text => format!("result {}: {text:.200}", result.rc),
    }
}

/// Results that mean the same whatever was asked.
fn general(action: &str, result: &LdapResult) -> Failure {
    let said = said(result);
    match result.rc {
        51 | 52 => Failure::busy(format!("the server is busy or unavailable ({said}); see its load and its log")),
        8 | 13 => Failure::rejected(format!(
            "the server refuses {action} without encryption ({said}); use ldaps:// or set start_tls = true"
        )),
        _ => Failure::rejected(format!("the server refuses {action} ({said}); see its log")),
    }
}

pub fn bind(dn: &str, result: &LdapResult) -> Failure {
    let said = said(result);
    match result.rc {
        32 | 34 | 48 | 49 => Failure::rejected(format!(
            "the server refuses the credentials of {dn} ({said}); check bind_dn and the password in bind_password_file"
        )),
        _ => general(&format!("the bind as {dn}"), result),
    }
}

/// `reader` is the bind DN, and `count` the entries that had arrived.
pub fn search(base: &str, reader: Option<&str>, count: usize, result: &LdapResult) -> Failure {
    let (said, who) = (said(result), reader.unwrap_or("anonymous clients"));
    let stopped = format!("the server stopped at {count} entries under {base}");
    let message = match result.rc {
        TIME_LIMIT => {
            return Failure::busy(format!("{stopped} (time limit); give {who} time=unlimited, or index the filter"));
        }
        SIZE_LIMIT => format!("{stopped} (size limit); give {who} size.prtotal=unlimited"),
        ADMIN_LIMIT => {
            format!("{stopped} (administrative limit, {said}); lift the size and look-through limits for {who}")
        }
        10 => format!("the server refers {base} to another, and referrals are not followed; list that one in servers"),
        32 | 34 => format!("the base {base} does not exist or is hidden from {who} ({said}); check base and bind_dn"),
        1 | 48 | 50 | UNWILLING if reader.is_none() => {
            format!("the server refuses an anonymous search of {base} ({said}); set bind_dn and bind_password_file")
        }
        50 => format!("{who} may not search {base} ({said}); grant read access"),
        _ => return general(&format!("a search of {base}"), result),
    };
    Failure::rejected(message)
}

/// A fault below LDAP itself.
pub fn transport(error: &LdapError) -> Failure {
    let cause = match error {
        LdapError::Io { source } => source,
        LdapError::LdapResult { result } => {
            let said = said(result);
            return Failure::rejected(format!(
                "the server refuses StartTLS ({said}); give it a certificate, or use ldaps://"
            ));
        }
        LdapError::FilterParsing => return Failure::rejected("a filter is invalid; check the names in attributes"),
        _ => return dropped("closed"),
    };
    match cause.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(error) => tls(error),
        None if cause.kind() == std::io::ErrorKind::Other => malformed(),
        None => dropped(&cause.kind().to_string()),
    }
}

pub fn dropped(how: &str) -> Failure {
    Failure::busy(format!("{DROPPED} ({how}); see its log"))
}

pub fn is_dropped(failure: &Failure) -> bool {
    failure.message.starts_with(DROPPED)
}

fn tls(error: &rustls::Error) -> Failure {
    let cure = match error {
        rustls::Error::InvalidCertificate(CertificateError::UnknownIssuer | CertificateError::BadSignature) => {
            "set ca_file to the authority that signed the server's certificate"
        }
        rustls::Error::InvalidCertificate(
            CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. },
        ) => "name the server as a subjectAltName of its certificate does",
        rustls::Error::InvalidCertificate(_) => "check this node's clock, or issue a new server certificate from a CA",
        rustls::Error::AlertReceived(_) => "if the server demands a client certificate, check client_cert_file",
        _ => "check that the port speaks TLS 1.2 or later; port 389 takes ldap:// and start_tls = true",
    };
    Failure::rejected(format!("TLS failed: {error}; {cure}"))
}
