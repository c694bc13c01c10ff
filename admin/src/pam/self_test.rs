//! Tests the stacks through the real libpam, once `enable` has edited them.

use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use nsswarm_core::text::printable;
use nsswarm_core::{Edition, paths};
use nsswarm_host::libpam::{self, AccountResult, Transaction};
use nsswarm_host::nss::User;
use nsswarm_host::{access, local_accounts};
use nsswarm_proto::login::Verdict;
use nsswarm_proto::{Key, Table};

use super::test_stacks::{Variant, test_stacks};
use super::{MODULE, Stacks};
use crate::probe::Probe;

const PATIENCE: Duration = Duration::from_secs(10);
/// How many users are looked through for one who is admitted, and one who is refused.
const CANDIDATES: usize = 100;

/// Fails unless libpam loads our module, an admitted user passes each stack, and a refused one does
/// not. `edition` is `None` in an image. Returns what could not be tested, if anything.
pub fn run(edition: Option<&Edition>) -> Result<Option<String>> {
    let stacks = Stacks::load()?;
    if !stacks.has_module(MODULE) {
        return Ok(None);
    }
    let services = stacks.services();
    check_loaded(&services)?;
    let Some(edition) = edition else {
        return Ok(None);
    };

    let deadline = Some(Instant::now() + PATIENCE);
    let without_ours = Probe::of_node(test_stacks(&stacks, Variant::NoDirectoryModule), deadline);
    let logins = without_ours.and_then(|probe| choose_logins(edition, &services, probe));
    let logins = match logins {
        Ok(logins) => logins,
        Err(error) => {
            return Ok(Some(format!(
                "no login was tried through the new stacks: {error:#}"
            )));
        }
    };

    let deadline = Some(Instant::now() + PATIENCE);
    let mut files = test_stacks(&stacks, Variant::OnlyOurModule);
    let mut with_ours = Probe::of_node(files.clone(), deadline)?;
    // Without its access files, the module refuses everybody.
    for path in paths::access_files() {
        files.files.insert(path.into(), Vec::new());
    }
    let mut refusing_all = Probe::of_node(files, deadline)?;
    for Logins {
        service,
        admitted,
        refused,
    } in logins
    {
        if let Some(user) = admitted {
            ensure!(
                with_ours.account(service, user)? == AccountResult::Admitted,
                "{service} refuses {}, whom nsswarm admits; install the package again, and see syslog's authpriv",
                printable(user)
            );
        }
        let (probe, user) = match (refused, admitted) {
            (Some(user), _) => (&mut with_ours, user),
            (None, Some(user)) => (&mut refusing_all, user),
            (None, None) => continue,
        };
        ensure!(
            probe.account(service, user)? == AccountResult::Refused,
            "{service} lets in a user whom nsswarm refuses; install the package again, and see what `nsswarm doctor` says of that stack"
        );
    }
    Ok(None)
}

/// For one service, a user whom nsswarm admits and one whom it refuses. The other modules let both
/// in, or a test would say nothing of ours.
struct Logins<'a> {
    service: &'a str,
    admitted: Option<&'a [u8]>,
    refused: Option<&'a [u8]>,
}

/// `probe` has the stacks without our module. This fails if there is no login to try.
fn choose_logins<'a>(
    edition: &'a Edition,
    services: &'a [String],
    mut probe: Probe,
) -> Result<Vec<Logins<'a>>> {
    let users = candidates(edition, &mut probe)?;
    let mut all = Vec::new();
    for service in services {
        let (mut admitted, mut refused) = (None, None);
        for &user in &users {
            let found = match access::verdict(user, service.as_bytes()) {
                Verdict::Admitted => &mut admitted,
                _ => &mut refused,
            };
            if found.is_none() && probe.account(service, user)? == AccountResult::Admitted {
                *found = Some(user);
            }
        }
        all.push(Logins {
            service,
            admitted,
            refused,
        });
    }
    let has_user = |logins: &Logins| logins.admitted.or(logins.refused).is_some();
    ensure!(
        all.iter().any(has_user),
        "no directory user was found whom the other modules let in"
    );
    Ok(all)
}

fn check_loaded(services: &[String]) -> Result<()> {
    for service in services {
        let _transaction = Transaction::start(service, b"root")?;
        if libpam::is_loaded(MODULE) {
            return Ok(());
        }
    }
    bail!(
        "libpam does not load {MODULE}; install the package again, and see syslog's authpriv for the cause"
    )
}

/// Some of the served users who resolve, and are no local accounts.
fn candidates<'a>(edition: &'a Edition, probe: &mut Probe) -> Result<Vec<&'a [u8]>> {
    let locals = local_accounts::read(local_accounts::PASSWD);
    let count = edition.snapshot.snapshot().count(Table::Users);
    let records = edition.snapshot.records(Table::Users);
    let mut names = Vec::new();
    for record in records.step_by(count / CANDIDATES + 1) {
        let name = record.name();
        let is_local = locals.iter().any(|(local, _)| local == name);
        if !is_local && probe.get::<User>(Key::Name(name))?.is_some() {
            names.push(name);
        }
    }
    Ok(names)
}
