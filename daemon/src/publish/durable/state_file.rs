//! The file `state.json`.

use anyhow::{Context, bail};
use nsswarm_core::fingerprint::Fingerprint;
use nsswarm_core::saved::State;
use serde_json::{Value, json};

const FORMAT: u64 = 2;

pub fn encode(state: &State) -> serde_json::Result<Vec<u8>> {
    let mut fields = serde_json::to_value(state)?;
    fields["format"] = FORMAT.into();
    serde_json::to_vec_pretty(&fields)
}

pub fn decode(bytes: &[u8]) -> anyhow::Result<State> {
    let fields: Value = serde_json::from_slice(bytes)?;
    match fields["format"].as_u64().context("it names no format")? {
        1 => decode_v1(fields),
        FORMAT => Ok(serde_json::from_value(fields)?),
        format => bail!("it has format {format}, which this release does not know"),
    }
}

/// Format 1 has the settings themselves, with `[source]` inside an object of one field, and none while a seed is
/// served. On a bundle node and with a seed, its `checked` is the head's signed time.
fn decode_v1(mut fields: Value) -> anyhow::Result<State> {
    let settings = fields["settings"].take();
    let mut state: State = serde_json::from_value(fields)?;
    let source = settings["source"]
        .as_object()
        .and_then(|wrapper| wrapper.values().next());
    if source.is_none_or(|source| source["kind"] == "bundle") {
        state.signed = state.checked;
    }
    state.settings = Some(Fingerprint::of(
        &json!({ "source": source, "accounts": settings["accounts"] }),
    ));
    Ok(state)
}
