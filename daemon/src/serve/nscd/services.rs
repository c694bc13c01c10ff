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
        let passwd = line("passwd", &nsswitch.services("passwd"))?;
        let group = line("group", &nsswitch.services("group"))?;
        let initgroups = match nsswitch.line("initgroups") {
            Some(services) => Some(line("initgroups", services)?),
            None => None,
        };
        let has_warm = |line: &Line| place_of(Provider::Warm, line).is_some();
        ensure!(
            has_warm(&passwd) || has_warm(&group) || initgroups.as_ref().is_some_and(has_warm),
            "{PATH} does not name {WARM} for passwd or group; run `nsswarm enable`"
        );
        Ok(Self {
            passwd,
            group,
            initgroups,
        })
    }
}

fn line(database: &str, services: &[Service]) -> anyhow::Result<Line> {
    let with_provider = |service: &Service| match service.name.as_str() {
        "files" => (Provider::Files, service.clone()),
        WARM => (Provider::Warm, service.clone()),
        _ => (Provider::Other, service.clone()),
    };
    let line: Line = services.iter().map(with_provider).collect();
    if let Some(other) = place_of(Provider::Other, &line)
        && place_of(Provider::Warm, &line).is_some_and(|warm| other < warm)
    {
        let name = nsswarm_core::text::printable(&services[other].name);
        let cure = match name.as_str() {
            "compat" => "write files in its place",
            _ => "move it to the end, or remove it",
        };
        bail!(
            "the {database} line of {PATH} has {name} ahead of {WARM}, and only libc can ask {name}; {cure}"
        );
    }
    Ok(line)
}

fn place_of(wanted: Provider, line: &Line) -> Option<usize> {
    line.iter().position(|(provider, _)| *provider == wanted)
}
