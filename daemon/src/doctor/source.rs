//! Asks each server of the source one small question, with the daemon's own settings.

use std::sync::Arc;
use std::time::Duration;

use ldap3::{LdapConnAsync, LdapConnSettings};
use rustls::pki_types::UnixTime;
use tokio::task::JoinSet;

use super::{Check, Level};
use crate::config::{Config, Ldap, Source};
use crate::source::{self, Failure, Held, Key, net, tls};

const PATIENCE: Duration = Duration::from_secs(20);
/// Shorter than the time left at which ACME clients renew.
const NOTICE_DAYS: u64 = 14;

pub fn examine(check: &mut Check, config: &Config) {
    match tokio::runtime::Builder::new_current_thread().enable_all().build() {
        Ok(runtime) => {
            runtime.block_on(probe(check, config));
            // A name lookup may still be under way.
            runtime.shutdown_background();
        }
        Err(error) => check.fail(format!("cannot start a runtime: {error}"), "raise the limit on open files"),
    }
}

async fn probe(check: &mut Check, config: &Config) {
    let servers = match source::open(config) {
        Ok(servers) => servers,
        Err(error) => return check.error(Level::Failure, error),
    };
    let mut questions = JoinSet::new();
    for server in servers {
        questions.spawn(async move {
            let (key, held) = (Key::User(b"nsswarm-doctor".to_vec()), Held::default());
            let answer = net::within(PATIENCE, "a lookup", server.find(&key, &held)).await.flatten();
            (server.label().to_owned(), answer.map(drop))
        });
    }
    let mut answers: Vec<(String, Result<(), Failure>)> = questions.join_all().await;
    answers.sort_by(|a, b| a.0.cmp(&b.0));
    let level = if answers.iter().any(|(_, answer)| answer.is_ok()) { Level::Warning } else { Level::Failure };
    for (label, answer) in answers {
        match answer {
            Ok(()) => check.ok(format!("{label} answers")),
            Err(failure) => check.error(level, format!("{label}: {failure}")),
        }
    }
    if let (Source::Ldap(ldap), Level::Warning) = (&config.source, level) {
        certificates(check, ldap).await;
    }
}

async fn certificates(check: &mut Check, ldap: &Ldap) {
    let (sealed, plain): (Vec<_>, Vec<_>) =
        ldap.servers.iter().partition(|server| ldap.start_tls || server.to_lowercase().starts_with("ldaps:"));
    if let (Some(server), Some(_)) = (plain.first(), &ldap.bind_dn) {
        check.warn(format!("the bind password goes to {server} in clear"), "use ldaps://, or set start_tls = true");
    }
    if !ldap.verify_certificate && !sealed.is_empty() {
        let risk = "certificates go unchecked, so anyone on the network can pose as the directory";
        return check.warn(risk, "set ca_file and remove verify_certificate");
    }
    for server in sealed {
        if is_expired_at(ldap, server, NOTICE_DAYS).await && !is_expired_at(ldap, server, 0).await {
            let fault = format!("the certificate of {server}, or one above it, expires within {NOTICE_DAYS} days");
            check.warn(fault, "renew it; once it has expired, the data stops being refreshed");
        }
    }
}

/// Shakes hands as if it were `days` later, which judges the whole chain as the daemon then will.
async fn is_expired_at(ldap: &Ldap, server: &str, days: u64) -> bool {
    let Ok(builder) = tls::client(ldap.ca_file.as_deref()) else { return false };
    let mut client = builder.with_no_client_auth();
    client.time_provider = Arc::new(Later(days));
    let settings = LdapConnSettings::new().set_config(Arc::new(client)).set_starttls(ldap.start_tls);
    let connected = tokio::time::timeout(net::QUICK_STEP, LdapConnAsync::with_settings(settings, server)).await;
    matches!(connected, Ok(Err(error)) if error.to_string().to_lowercase().contains("expired"))
}

#[derive(Debug)]
struct Later(u64);

impl rustls::time_provider::TimeProvider for Later {
    fn current_time(&self) -> Option<UnixTime> {
        Some(UnixTime::since_unix_epoch(Duration::from_secs(UnixTime::now().as_secs() + self.0 * 86_400)))
    }
}
