//! Versions 1 and 2 of the file `state.json`.

use std::time::SystemTime;

use anyhow::{Context, bail};
use nsswarm_core::{EditionId, Fingerprint, paths};
use serde::Deserialize;
use serde_json::{Value, json};

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct OldState {
    pub settings: Option<Fingerprint>,
    pub checked: Option<SystemTime>,
    /// The signed time of the bundle or the seed being served.
    pub signed: Option<SystemTime>,
    pub pinned_by_head: Option<EditionId>,
    /// The counts that the guard measured against.
    pub baseline: Option<Value>,
    /// What the guard refused is in no file, so the next full sync meets it anew.
    pub hold: Option<OldHold>,
    pub warnings: Vec<String>,
    pub referrals: u64,
}

#[derive(Deserialize)]
pub(super) struct OldHold {
    pub cause: String,
}

pub(super) fn decode(bytes: &[u8]) -> anyhow::Result<OldState> {
    let fields: Value = serde_json::from_slice(bytes)?;
    match fields["format"].as_u64().context("it names no format")? {
        1 => decode_v1(fields),
        2 => Ok(serde_json::from_value(fields)?),
        format => bail!("it has format {format}, which this release does not know"),
    }
}

/// Format 1 has the settings themselves, with `[source]` inside an object of one field, and none
/// while a seed is served. On a bundle node and with a seed, its `checked` is the signed time.
fn decode_v1(mut fields: Value) -> anyhow::Result<OldState> {
    let settings = fields["settings"].take();
    let mut state: OldState = serde_json::from_value(fields)?;
    let wrapper = settings["source"].as_object();
    let source = wrapper.and_then(|wrapper| wrapper.values().next());
    if source.is_none_or(|source| source["kind"] == "bundle") {
        state.signed = state.checked;
    }
    let tables = json!({ "source": source, "accounts": settings["accounts"] });
    state.settings = Some(Fingerprint::of(&tables));
    Ok(state)
}

/// The signed time that a bundle node noted beside its live files, ahead of `state.json`.
pub(super) fn live_signed() -> Option<SystemTime> {
    let decode = |bytes: &[u8]| Ok(serde_json::from_slice(bytes)?);
    super::read_with(paths::live_folder(), "signed", decode).ok()?
}
