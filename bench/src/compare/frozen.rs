//! What a program sees when the directory's server has stopped answering but still takes
//! connections.

use std::process::Command;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nsswarm_lab::Process;
use serde::Serialize;

use super::plan::Contender;
use super::questions::{Questions, spare_unknown_user};
use super::stage::{Servers, Stage};
use crate::probe::question::{Call, Key};
use crate::probe::timing::Once;
use crate::probe::{self, TimedOut};

const LIMIT: Duration = Duration::from_secs(30);

#[derive(Serialize)]
pub struct Frozen {
    pub contender: Contender,
    /// Whom nobody has asked for before.
    pub known_user: Reply,
    pub unknown_user: Reply,
}

#[derive(Serialize)]
pub struct Reply {
    pub outcome: Outcome,
    pub seconds: f64,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Found,
    NotFound,
    Error,
    StillWaiting,
}

/// All are asked at once, since most of them only wait.
pub fn measure(
    stage: &Stage,
    servers: &Servers,
    questions: &Questions,
    contenders: &[Contender],
) -> Result<Vec<Frozen>> {
    let frozen: Vec<&Process> = [Some(&*servers.slapd), servers.ypserv.as_deref()]
        .into_iter()
        .flatten()
        .collect();
    frozen.iter().for_each(|server| server.freeze());
    let replies = thread::scope(|scope| {
        let mut waiting = Vec::new();
        for &contender in contenders {
            for key in [questions.spare_user(), spare_unknown_user()] {
                let program = stage.probe(contender)?;
                waiting.push(
                    scope.spawn(move || ask(program, key, questions).context(contender.label())),
                );
                // Lets a quick one finish before the next process starts.
                thread::sleep(Duration::from_millis(20));
            }
        }
        waiting
            .into_iter()
            .map(|thread| thread.join().expect("no panic"))
            .collect::<Result<Vec<_>>>()
    });
    frozen.iter().for_each(|server| server.thaw());
    let mut replies = replies?.into_iter();
    let pair = |&contender| {
        Some(Frozen {
            contender,
            known_user: replies.next()?,
            unknown_user: replies.next()?,
        })
    };
    Ok(contenders.iter().filter_map(pair).collect())
}

fn ask(program: Command, key: Key, questions: &Questions) -> Result<Reply> {
    let start = std::time::Instant::now();
    let asked = match probe::run(
        program,
        Once {
            call: Call::UserById,
            keys: vec![key],
            untimed: 0,
            limit: LIMIT,
        },
        LIMIT,
    ) {
        Ok(asked) => asked,
        Err(error) => {
            let outcome = if error.is::<TimedOut>() {
                Outcome::StillWaiting
            } else {
                Outcome::Error
            };
            return Ok(Reply {
                outcome,
                seconds: start.elapsed().as_secs_f64(),
            });
        }
    };
    let is_right = asked
        .learned
        .iter()
        .all(|learned| !learned.exists || questions.is_spare_user(&learned.key));
    ensure!(is_right, "wrong answer with the server frozen");
    let outcome = if asked.hits.is_some() {
        Outcome::Found
    } else {
        Outcome::NotFound
    };
    Ok(Reply {
        outcome,
        seconds: asked
            .hits
            .or(asked.misses)
            .context("nothing was asked")?
            .mean_ns
            / 1e9,
    })
}
