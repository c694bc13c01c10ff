//! Who the client is, and how it proves that.

use std::path::Path;

use anyhow::{bail, ensure};
use nsswarm_core::config;
use nsswarm_core::failure::{Failure, Fault};
use nsswarm_core::text;

use super::connection::Connection;
use super::reply::LdapResult;
use super::{request, sasl};
use crate::net::kerberos::{Target, Tickets};

pub(crate) enum Bind {
    Anonymous,
    Simple { dn: String, password: String },
    Kerberos(Tickets),
}

impl Bind {
    pub(crate) fn load(config: &config::Ldap) -> anyhow::Result<Self> {
        if let Some(tickets) = Tickets::new(config)? {
            return Ok(Self::Kerberos(tickets));
        }
        if let (Some(dn), Some(file)) = (&config.bind_dn, &config.bind_password_file) {
            return Ok(Self::Simple {
                dn: dn.clone(),
                password: password(file)?,
            });
        }
        Ok(Self::Anonymous)
    }

    /// How messages name the client, or `None` if it is anonymous.
    pub(crate) fn reader(&self) -> Option<&str> {
        match self {
            Self::Anonymous => None,
            Self::Simple { dn, .. } => Some(dn),
            Self::Kerberos(tickets) => Some(tickets.client()),
        }
    }

    /// Binds a new connection to `host`.
    pub(crate) async fn run(&self, connection: &mut Connection, host: &str) -> Result<(), Failure> {
        match self {
            // Even an anonymous client binds, since the answer is cheap and shows that the server
            // is awake. A server may refuse that bind and still allow an anonymous search.
            Self::Anonymous => {
                let request = request::simple_bind("", "");
                connection.bind("the bind", request).await?;
            }
            Self::Simple { dn, password } => {
                let request = request::simple_bind(dn, password);
                let (outcome, _) = connection.bind("the bind", request).await?;
                if outcome.code != 0 {
                    return Err(refusal(dn, &outcome));
                }
            }
            Self::Kerberos(tickets) => {
                let target = Target {
                    host: host.to_owned(),
                    address: connection.address,
                };
                let ticket = tickets.get(target).await?;
                if let Err(failure) = sasl::bind(connection, &ticket).await {
                    if failure.fault == Fault::Rejected {
                        tickets.forget(host);
                    }
                    return Err(failure);
                }
            }
        }
        connection.inbox.expect_entries();
        Ok(())
    }
}

fn refusal(dn: &str, outcome: &LdapResult) -> Failure {
    let said = outcome.said();
    match outcome.code {
        // The entry is missing, the DN is invalid, the entry has no password, or the password is
        // wrong.
        32 | 34 | 48 | 49 => Failure::rejected(format!(
            "the server refuses the credentials of {dn} ({said}); check bind_dn and the password in bind_password_file"
        )),
        _ => outcome.refusal(&format!("the bind as {dn}")),
    }
}

fn password(path: &Path) -> anyhow::Result<String> {
    let shown = path.display();
    let bytes = crate::net::read_file("bind_password_file", path)?;
    let Ok(text) = String::from_utf8(text::without_bom(&bytes)) else {
        bail!("bind_password_file {shown} is not UTF-8; save it as that");
    };
    let password = text.trim_end_matches(['\r', '\n']);
    ensure!(
        !password.is_empty(),
        "bind_password_file {shown} is empty, and a server takes an empty password for an anonymous bind; \
         put the password in it, or remove bind_dn"
    );
    Ok(password.to_owned())
}
