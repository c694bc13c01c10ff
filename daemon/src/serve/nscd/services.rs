//! The lines of nsswitch.conf that matter here, and whether the route can work under them.

use anyhow::{bail, ensure};
use nsswarm_host::nsswitch::{Nsswitch, PATH, Service, WARM};

pub(super) const FILES: &str = "files";

pub(super) struct Services {
    pub(super) passwd: Vec<Service>,
    pub(super) group: Vec<Service>,
    /// `None` where the `group` line stands in for it.
    pub(super) initgroups: Option<Vec<Service>>,
}

impl Services {
    pub(super) fn new(nsswitch: &Nsswitch) -> anyhow::Result<Self> {
        if let Some(number) = nsswitch.malformed_line() {
            bail!("line {number} of {PATH} has a malformed [...]; correct it");
        }
        let passwd = line("passwd", &nsswitch.services("passwd"))?;
        let group = line("group", &nsswitch.services("group"))?;
        let initgroups = match nsswitch.line("initgroups") {
            Some(services) => Some(line("initgroups", services)?),
            None => None,
        };
        let has_warm = |line: &[Service]| line.iter().any(|service| service.name == WARM);
        ensure!(
            has_warm(&passwd) || has_warm(&group) || initgroups.as_deref().is_some_and(has_warm),
            "{PATH} does not name {WARM} for passwd or group; run `nsswarm enable`"
        );
        Ok(Self {
            passwd,
            group,
            initgroups,
        })
    }
}

/// Refuses a line on which a service that only libc can ask comes before `warm`.
fn line(database: &str, services: &[Service]) -> anyhow::Result<Vec<Service>> {
    if let Some(warm) = services.iter().position(|service| service.name == WARM)
        && let Some(other) = services[..warm].iter().find(|it| it.name != FILES)
    {
        let name = nsswarm_core::text::printable(&other.name);
        let cure = match name.as_str() {
            "compat" => "write files in its place",
            _ => "move it to the end, or remove it",
        };
        bail!(
            "the {database} line of {PATH} has {name} ahead of {WARM}, and only libc can ask {name}; {cure}"
        );
    }
    Ok(services.to_vec())
}
