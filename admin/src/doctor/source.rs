//! Asks each server of the source, or each URL of a bundle, for one lookup, with the daemon's own
//! settings.

use std::time::Duration;

use nsswarm_core::config::{Config, Ldap, SITE_FOLDER, Source, SourceConfig};
use nsswarm_core::{AccountKey, Failure};
use nsswarm_source::net::ldap::Endpoint;
use nsswarm_source::net::tcp;
use nsswarm_source::{self as source, Known};
use std::path::Path;
use tokio::runtime::Builder;
use tokio::task::JoinSet;

use super::{Check, Level, ProbeMirrors};

const PATIENCE: Duration = Duration::from_secs(20);
/// Shorter than the time left at which ACME clients renew.
const NOTICE_DAYS: u64 = 14;

pub(crate) fn examine(check: &mut Check, config: &Config, mirrors: ProbeMirrors) {
    let runtime = match Builder::new_current_thread().enable_all().build() {
        Ok(runtime) => runtime,
        Err(error) => {
            let fault = format!("cannot start a runtime: {error}");
            return check.fail(fault, "raise the limit on open files");
        }
    };
    let is_used =
        |source: &&SourceConfig| source.kind != Source::Site || Path::new(SITE_FOLDER).exists();
    for source in config.sources.iter().filter(is_used) {
        runtime.block_on(probe(check, source, config, mirrors));
    }
    // A name lookup may still be under way.
    runtime.shutdown_background();
}

/// The label of a server or URL, and whether it has answered.
type Answer = (String, Result<(), Failure>);

fn ask_all(
    source: &SourceConfig,
    config: &Config,
    mirrors: ProbeMirrors,
) -> anyhow::Result<JoinSet<Answer>> {
    let mut requests = JoinSet::new();
    if let Source::Bundle(settings) = &source.kind {
        for mirror in mirrors(settings, config)? {
            requests.spawn(async move {
                let answer = tcp::within(PATIENCE, "the manifest", mirror.answer).await;
                (mirror.label, answer.flatten())
            });
        }
        return Ok(requests);
    }
    for server in source::open(source, config)? {
        requests.spawn(async move {
            let key = AccountKey::User(b"nsswarm-doctor".to_vec());
            let held = Known::default();
            let answer = tcp::within(PATIENCE, "a lookup", server.lookup(&key, &held)).await;
            (server.label().to_owned(), answer.flatten().map(drop))
        });
    }
    Ok(requests)
}

async fn probe(check: &mut Check, source: &SourceConfig, config: &Config, mirrors: ProbeMirrors) {
    let mut answers = match ask_all(source, config, mirrors) {
        Ok(requests) => requests.join_all().await,
        Err(error) => return check.error(Level::Failure, error),
    };
    answers.sort_by(|a, b| a.0.cmp(&b.0));
    let level = if answers.iter().any(|(_, answer)| answer.is_ok()) {
        Level::Warning
    } else {
        Level::Failure
    };
    for (label, answer) in answers {
        match answer {
            Ok(()) => check.ok(format!("{label} answers")),
            Err(failure) => check.error(level, format!("{label}: {failure}")),
        }
    }
    if let (Source::Ldap(ldap), Level::Warning) = (&source.kind, level) {
        certificates(check, ldap).await;
    }
}

async fn certificates(check: &mut Check, ldap: &Ldap) {
    let Ok(endpoints) = Endpoint::all(ldap) else {
        return;
    };
    let (sealed, plain): (Vec<_>, Vec<_>) = endpoints.iter().partition(|each| each.uses_tls());
    if let (Some(endpoint), Some(_)) = (plain.first(), &ldap.bind_dn) {
        let risk = format!("the bind password goes to {} in clear", endpoint.label());
        check.warn(risk, "use ldaps://, or set start_tls = true");
    }
    if !ldap.verify_certificate && !sealed.is_empty() {
        let risk = "certificates go unchecked, so anyone on the network can pose as the directory";
        return check.warn(risk, "set ca_file and remove verify_certificate");
    }
    let notice = Duration::from_secs(NOTICE_DAYS * 86_400);
    for endpoint in sealed {
        if endpoint.is_expired_after(notice).await
            && !endpoint.is_expired_after(Duration::ZERO).await
        {
            let server = endpoint.label();
            let fault = format!(
                "the certificate of {server}, or one above it, expires within {NOTICE_DAYS} days"
            );
            let cure = "renew it; once it has expired, the data stops being refreshed";
            check.warn(fault, cure);
        }
    }
}
