//! Times a whole program from inside the probe, so that entering the contender's node is not
//! counted.

use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::{Job, Task};

/// Runs each command line once.
#[derive(Serialize, Deserialize)]
pub struct RunPrograms(pub Vec<Vec<String>>);

#[derive(Serialize, Deserialize)]
pub struct Ran {
    pub mean_ns: f64,
    /// What each command printed, for the caller to check.
    pub outputs: Vec<String>,
}

impl Job for RunPrograms {
    type Outcome = Ran;

    fn into_task(self) -> Task {
        Task::RunPrograms(self)
    }

    fn perform(self) -> Result<Ran> {
        let mut outputs = Vec::new();
        let began = Instant::now();
        for words in &self.0 {
            let output = Command::new(&words[0]).args(&words[1..]).output();
            let output = output.with_context(|| format!("cannot start {}", words[0]))?;
            ensure!(
                output.status.success(),
                "{} failed ({})",
                words[0],
                output.status
            );
            outputs.push(output.stdout);
        }
        let mean_ns = began.elapsed().as_secs_f64() * 1e9 / self.0.len() as f64;
        let outputs = outputs
            .iter()
            .map(|bytes| String::from_utf8_lossy(bytes).into_owned());
        Ok(Ran {
            mean_ns,
            outputs: outputs.collect(),
        })
    }
}
