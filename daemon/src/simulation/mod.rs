//! A seeded simulation of a site: a directory with a lagging replica, two heads and some nodes.
//!
//! The real node, pipeline, store and bundle code runs on disks and clocks in memory, through
//! kills, power cuts, full disks, damage and steps of the clock. After every step `oracle` checks
//! that nothing went back, and in the end that every node equals a full build. `make simulate`
//! makes a long run.

mod directory;
mod disk;
mod host;
mod oracle;
mod step;
mod world;

use std::panic::{AssertUnwindSafe, catch_unwind};

use self::step::Step;
use self::world::World;

/// Each seed gives a new site, and this many steps.
const STEPS_OF_A_RUN: usize = 400;

/// What the simulation itself is tested with: a machine that breaks a promise.
#[derive(Clone, Copy, PartialEq)]
enum Sabotage {
    None,
    /// The database confirms a transaction that a power cut then loses.
    UnsyncedCommits,
}

/// The promise that these steps break, if they break one. The seed chooses the kind of directory.
fn run(seed: u64, steps: &[Step], sabotage: Sabotage) -> Result<(), String> {
    let play = || {
        let mut world = World::new(seed, sabotage);
        for (number, step) in steps.iter().enumerate() {
            world
                .take(step)
                .map_err(|broken| format!("after step {number}: {broken}"))?;
        }
        world
            .settle()
            .map_err(|broken| format!("in the end: {broken}"))
    };
    catch_unwind(AssertUnwindSafe(play)).unwrap_or_else(|_| Err("it panics".into()))
}

/// Leaves out ever smaller runs of steps, for as long as the rest still fails.
fn shrink(seed: u64, mut steps: Vec<Step>, sabotage: Sabotage) -> Vec<Step> {
    let mut size = steps.len();
    while size > 0 {
        let length = steps.len();
        for start in (0..length).step_by(size).rev() {
            let mut fewer = steps.clone();
            fewer.drain(start..(start + size).min(steps.len()));
            if run(seed, &fewer, sabotage).is_err() {
                steps = fewer;
            }
        }
        if size > 1 || steps.len() == length {
            size /= 2;
        }
    }
    steps
}

/// Runs one seed after another, and gives the first that fails with its fewest steps.
fn search(first_seed: u64, steps: usize, sabotage: Sabotage) -> Option<(u64, Vec<Step>)> {
    for seed in (first_seed..).take(steps.div_ceil(STEPS_OF_A_RUN)) {
        let steps = step::generate(seed, STEPS_OF_A_RUN);
        if run(seed, &steps, sabotage).is_err() {
            return Some((seed, shrink(seed, steps, sabotage)));
        }
    }
    None
}

fn setting(name: &str, default: u64) -> u64 {
    match std::env::var(name) {
        Ok(text) if !text.is_empty() => text.parse().expect("a setting is a number"),
        _ => default,
    }
}

#[test]
fn nothing_that_was_served_or_confirmed_is_undone() {
    let first_seed = setting("NSSWARM_SIMULATION_SEED", 1);
    let steps = setting("NSSWARM_SIMULATION_STEPS", 8000) as usize;
    if let Some((seed, steps)) = search(first_seed, steps, Sabotage::None) {
        let broken = run(seed, &steps, Sabotage::None).err().unwrap_or_default();
        let steps = Vec::from_iter(steps.iter().map(|step| format!("  {step:?}")));
        panic!(
            "seed {seed} fails {broken}\n{}\nRepeat it with `make simulate SEED={seed} STEPS=1`.",
            steps.join("\n")
        );
    }
}

#[test]
fn a_lost_commit_is_found_and_shrunk_to_a_few_steps() {
    let (_, steps) = search(1, 8000, Sabotage::UnsyncedCommits).expect("the fault is found");
    assert!(steps.len() <= 8, "{steps:#?}");
}
