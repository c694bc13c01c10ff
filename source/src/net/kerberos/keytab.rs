//! Turns a key into a ticket to one LDAP server. Everything here blocks, for a minute if the KDC is
//! silent.

use std::fs::File;
use std::time::SystemTime;

use nsswarm_core::failure::Failure;
use nsswarm_core::text::printable;

use super::api::code;
use super::krb5::{Context, Error};
use super::{Identity, Target, Ticket, principal};

/// Reads the keytab afresh, so a key that has been changed is used at once.
pub(crate) fn ticket(identity: &Identity, target: &Target) -> Result<Ticket, Failure> {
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
    let (_, realm) = principal::split(&client);
    let explain = |error| explain(error, &client, &host, &identity.keytab.to_string_lossy());
    let request = |context: &Context| -> Result<Ticket, Error> {
        let issued = SystemTime::now();
        let granting = context.log_in(&identity.keytab, &client)?;
        let ticket = granting.ticket_to_ldap(&host, realm)?;
        Ok(Ticket {
            client: client.clone(),
            service: ticket.service()?,
            credential: ticket.export()?,
            issued,
            lifetime: ticket.lifetime(),
        })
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
        Some(wanted) => principal::named(&principals, wanted, &realm),
        None => principal::of_host(&principals, &host_name.to_string_lossy(), &realm),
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
    Failure::rejected(format!("{cause}; {cure}"))
}
