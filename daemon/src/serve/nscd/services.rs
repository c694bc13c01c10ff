//! The lines of nsswitch.conf that matter here, and whether the route can work under them.

use anyhow::{bail, ensure};
use nsswarm_host::nsswitch::{Nsswitch, PATH, Service, WARM};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Provider {
    Files,
    Warm,
    /// Only libc can ask it.
    Other,
}

pub(super) type Line = Vec<(Provider, Service)>;

pub(super) struct Services {
    pub(super) passwd: Line,
    pub(super) group: Line,
    /// `None` where the `group` line stands in for it.
    pub(super) initgroups: Option<Line>,
}

impl Services {
    pub(super) fn new(nsswitch: &Nsswitch) -> anyhow::Result<Self> {
        if let Some(number) = nsswitch.malformed_line() {
            bail!("line {number} of {PATH} has a malformed [...]; correct it");
        }
        let services = Self {
            passwd: line("passwd", &nsswitch.services("passwd"))?,
            group: line("group", &nsswitch.services("group"))?,
            initgroups: nsswitch
                .line("initgroups")
                .map(|services| line("initgroups", services))
                .transpose()?,
        };
        let mut all = services
            .passwd
            .iter()
            .chain(&services.group)
            .chain(services.initgroups.iter().flatten());
        ensure!(
            all.any(|(provider, _)| *provider == Provider::Warm),
            "{PATH} does not name {WARM} for passwd or group; run `nsswarm enable`"
        );
        Ok(services)
    }
}

fn line(database: &str, services: &[Service]) -> anyhow::Result<Line> {
    let provider = |service: &Service| match service.name.as_str() {
        "files" => Provider::Files,
        WARM => Provider::Warm,
        _ => Provider::Other,
    };
    let ahead = &services[..services
        .iter()
        .position(|service| service.name == WARM)
        .unwrap_or(0)];
    if let Some(other) = ahead
        .iter()
        .find(|service| provider(service) == Provider::Other)
    {
        let name = nsswarm_core::text::printable(&other.name);
        let cure = if name == "compat" {
            "write files in its place"
        } else {
            "move it to the end, or remove it"
        };
        bail!(
            "the {database} line of {PATH} has {name} ahead of {WARM}, and only libc can ask {name}; {cure}"
        );
    }
    Ok(services
        .iter()
        .map(|service| (provider(service), service.clone()))
        .collect())
}
