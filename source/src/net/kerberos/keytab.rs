//! Turns a key into a ticket to one LDAP server. Everything here blocks, for a minute if the KDC is
//! silent.

use std::fs::File;
use std::time::SystemTime;

use nsswarm_core::Failure;
use nsswarm_core::text::printable;

use super::api::code;
use super::krb5::{Context, Error};
use super::{Identity, Target, Ticket};

/// Reads the keytab afresh, so a key that has been changed is used at once.
pub(super) fn ticket(identity: &Identity, target: &Target) -> Result<Ticket, Failure> {
    let host = target.host.trim_end_matches('.').to_ascii_lowercase();
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
    if host.is_empty() || !host.bytes().all(is_allowed) {
        let host = printable(host);
        return Err(Failure::rejected(format!(
            "Kerberos needs a server's DNS name, not {host}; put that in servers"
        )));
    }
    let system = Context::new(None)?;
    let client = choose_principal(&system, identity)?;
    let (_, realm) = split(&client);
    let explain = |error| explain(error, &client, &host, &identity.keytab.to_string_lossy());
    let request = |context: &Context| -> Result<Ticket, Error> {
        let issued = SystemTime::now();
        let granting = context.log_in(&identity.keytab, &client)?;
        let ticket = granting.ticket_to_ldap(&host, realm)?;
        ticket.export(&client, issued)
    };

    // In Active Directory and FreeIPA each server is a KDC. This one is near and alive, and is
    // reached with no DNS.
    if identity.domain.is_some() {
        match request(&Context::new(Some((realm, target.address)))?) {
            Err(error) if error.code == code::KDC_UNREACHABLE => {}
            outcome => return outcome.map_err(explain),
        }
    }
    request(&system).map_err(explain)
}

fn choose_principal(context: &Context, identity: &Identity) -> Result<String, Failure> {
    let keytab = identity.keytab.display();
    // The library's own words for these faults name neither the file nor the cause.
    File::open(&identity.keytab).map_err(|error| {
        Failure::rejected(format!(
            "cannot read the keytab {keytab}: {error}; check its path, or join this node to the domain"
        ))
    })?;
    let principals = context.principals_in(&identity.keytab);
    let principals = principals.map_err(|Error { text, .. }| {
        Failure::rejected(format!(
            "{keytab} is no keytab ({text}); see `klist -k {keytab}`"
        ))
    })?;
    let realm = match &identity.domain {
        Some(domain) => domain.trim_end_matches('.').to_owned(),
        None => context.default_realm().unwrap_or_default(),
    };
    let host_name = nix::unistd::gethostname().unwrap_or_default();
    let chosen = match &identity.principal {
        Some(wanted) => named(&principals, wanted, &realm),
        None => of_host(&principals, &host_name.to_string_lossy(), &realm),
    };
    match (chosen, &identity.principal) {
        (Some(principal), _) => Ok(principal.clone()),
        (None, Some(wanted)) if !principals.is_empty() => Err(Failure::rejected(format!(
            "the keytab {keytab} has no key for {wanted}, only for {:.400}; correct or remove principal",
            principals.join(", ")
        ))),
        (None, _) => Err(Failure::rejected(format!(
            "the keytab {keytab} is empty; join this node to the domain"
        ))),
    }
}

fn explain(Error { code, text }: Error, client: &str, host: &str, keytab: &str) -> Failure {
    let cause = format!("Kerberos gives {client} no ticket to {host}: {text}");
    let cure = match code {
        code::KDC_UNREACHABLE | code::UNKNOWN_REALM | code::KDC_UNRESOLVED => {
            return Failure::busy(format!(
                "{cause}; see whether the KDC runs, and check DNS and /etc/krb5.conf"
            ));
        }
        code::WRONG_KEY | code::WRONG_KEY_IN_REPLY | code::NO_USABLE_KEY => {
            format!("the key in {keytab} is out of date, so renew it or join the domain again")
        }
        code::UNKNOWN_CLIENT | code::REVOKED_CLIENT => {
            format!("enable that account, or set principal to another in {keytab}")
        }
        code::UNKNOWN_SERVICE => {
            "name the server in servers as its ldap/ principal does".to_owned()
        }
        code::CLOCK_SKEW => "set this node's clock".to_owned(),
        _ => format!("try `kinit -kt {keytab} '{client}'`"),
    };
    let failure = Failure::rejected(format!("{cause}; {cure}"));
    match code {
        code::WRONG_KEY
        | code::WRONG_KEY_IN_REPLY
        | code::UNKNOWN_CLIENT
        | code::REVOKED_CLIENT => failure.of_bind(),
        _ => failure,
    }
}

/// The principal that the configuration names. Its realm may be left out, and its case need not be
/// the keytab's.
fn named<'a>(principals: &'a [String], wanted: &str, realm: &str) -> Option<&'a String> {
    let is_wanted = |principal: &&String| {
        principal.eq_ignore_ascii_case(wanted) || split(principal).0.eq_ignore_ascii_case(wanted)
    };
    let rank = |principal: &&String| {
        let is_exact = *principal == wanted || split(principal).0 == wanted;
        (!is_in(principal, realm), !is_exact)
    };
    principals.iter().filter(is_wanted).min_by_key(rank)
}

/// The host's own principal, preferably in `realm`.
///
/// A keytab from Active Directory has `host/NAME` too, but only the computer account `NAME$` gets
/// tickets. A keytab with neither belongs to a service account, and its first principal is taken.
fn of_host<'a>(principals: &'a [String], host_name: &str, realm: &str) -> Option<&'a String> {
    let host_name = host_name.to_lowercase();
    let short_name = first_label(&host_name);
    let rank = |principal: &&String| {
        let name = split(principal).0.to_lowercase();
        let fit = match (name.strip_suffix('$'), name.strip_prefix("host/")) {
            (Some(computer), _) if computer == short_name => 0,
            (Some(_), _) => 1,
            (_, Some(host)) if host == host_name => 2,
            (_, Some(host)) if first_label(host) == short_name => 3,
            (_, Some(_)) => 4,
            (None, None) => 5,
        };
        (!is_in(principal, realm), fit)
    };
    principals.iter().min_by_key(rank)
}

/// The name and the realm.
fn split(principal: &str) -> (&str, &str) {
    principal.rsplit_once('@').unwrap_or((principal, ""))
}

fn is_in(principal: &str, realm: &str) -> bool {
    split(principal).1.eq_ignore_ascii_case(realm)
}

fn first_label(host: &str) -> &str {
    host.split('.').next().unwrap_or(host)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn list(text: &str) -> Vec<String> {
        text.split(' ').map(String::from).collect()
    }

    #[test]
    fn the_hosts_own_principal_is_chosen() {
        let crowded = "nfs/node1.x@X host/other.x@X host/node1.y@X host/node1.x@X";
        for (keytab, expected) in [
            ("host/node1.x@X OLD$@X NODE1$@X", "NODE1$@X"),
            ("host/node1.x@X SHORTENED$@X", "SHORTENED$@X"),
            (crowded, "host/node1.x@X"),
            ("host/other.x@X host/node1.y@X", "host/node1.y@X"),
            ("NODE1$@OTHER host/node1.x@X", "host/node1.x@X"),
            ("reader@Y writer@Y", "reader@Y"),
        ] {
            assert_eq!(of_host(&list(keytab), "Node1.x", "x").unwrap(), expected);
        }
    }

    #[test]
    fn a_named_is_found_however_it_is_spelled() {
        let keytab = list("NODE1$@Y NODE1$@X node1$@X");
        for (wanted, expected) in [
            ("NODE1$@Y", Some("NODE1$@Y")),
            ("node1$@y", Some("NODE1$@Y")),
            ("NODE1$", Some("NODE1$@X")),
            ("node1$", Some("node1$@X")),
            ("NODE1", None),
        ] {
            assert_eq!(named(&keytab, wanted, "X").map(String::as_str), expected);
        }
    }
}
