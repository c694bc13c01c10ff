//! Random directories and configurations: each verdict of a real sssd or nslcd, against that of
//! nsswarm after `init` and `enable`.
//!
//! `NSSWARM_LOGIN_SEED` is the first case's seed, and `NSSWARM_LOGIN_CASES` the number of cases for
//! each tool.

mod causes;
mod directory;
mod rules;

use std::collections::BTreeMap;

use fastrand::Rng;
use nsswarm_lab::sandbox::HOSTNAME;
use nsswarm_lab::*;

use self::directory::{Directory, FULL_NAME, SERVICES};
use self::rules::Rules;
use crate::old_tool::{SCHEMA, Switched, Tool, verdicts};

const FIRST_SEED: u64 = 115;

#[derive(Debug, Default)]
struct Tally {
    verdicts: usize,
    /// Those on which the old tool and nsswarm agree.
    admitted: usize,
    refused: usize,
    /// Those that the old module still has a part in.
    shared: usize,
    /// The differences that `init` named, by cause.
    named: BTreeMap<&'static str, usize>,
    unnamed: Vec<String>,
}

fn compare(tool: Tool, seed: u64, tally: &mut Tally) {
    let random = &mut Rng::with_seed(seed);
    let directory = Directory::random(tool, random);
    let rules = Rules::random(tool, &directory, random);
    let mut logins = Vec::new();
    for person in &directory.people {
        for service in SERVICES {
            logins.push((person, service, person.any_spelling(random)));
        }
    }
    let ask = || verdicts(logins.iter().map(|(_, service, name)| (*service, &**name)));

    let options = SlapdOptions {
        bis: true,
        global: SCHEMA.into(),
        logged: false,
        ..SlapdOptions::default()
    };
    let slapd = Slapd::start_with(&directory.ldif(), options);
    let mut old = tool.start(&slapd, &rules.text);
    let before = ask();
    let switched = Switched::despite_differences();
    if switched.keeps_old_module() {
        // These depend on the entries too.
        let reasons = ["is a second name of", "does not list them"];
        if !rules.stays && !reasons.iter().any(|it| switched.enable.contains(it)) {
            let fault = format!("seed {seed}: a rule stays\n{}", switched.enable);
            tally.unnamed.push(fault);
        }
        tally.shared += logins.len();
    } else {
        old.terminate();
    }
    let after = ask();

    for (((person, service, name), was_in), is_in) in logins.iter().zip(before).zip(after) {
        tally.verdicts += 1;
        if was_in == is_in {
            tally.admitted += usize::from(is_in);
            tally.refused += usize::from(!is_in);
            continue;
        }
        let is_foreseen = ["Different (", "Active Directory has disabled"]
            .iter()
            .any(|part| switched.enable.contains(part));
        if *service == "sshd" && !is_foreseen {
            tally.unnamed.push(format!(
                "seed {seed}: the trial has missed {name}\n{}",
                switched.enable
            ));
        }
        let causes = causes::of(person, is_in, &directory, &rules);
        match causes.iter().find(|cause| cause.is_in(&switched.init)) {
            Some(cause) => *tally.named.entry(cause.option).or_default() += 1,
            None => tally.unnamed.push(format!(
                "seed {seed}: {name} by {service} is now {}\n{}{}",
                if is_in { "admitted" } else { "refused" },
                rules.text,
                directory.describe(person),
            )),
        }
    }
    switched.undo();
    old.terminate();
}

fn assert_only_named_differences(tool: Tool, cases: u64, least_verdicts: usize) {
    let setting = |name| Some(std::env::var(name).ok()?.parse::<u64>().expect(name));
    let first = setting("NSSWARM_LOGIN_SEED").unwrap_or(FIRST_SEED);
    let cases = setting("NSSWARM_LOGIN_CASES").unwrap_or(cases);
    let hosts = format!("127.0.0.1 localhost\n127.0.0.2 {FULL_NAME} {HOSTNAME}\n");
    write("/etc/hosts", hosts);
    tool.install();
    let mut tally = Tally::default();
    for seed in first..first + cases {
        compare(tool, seed, &mut tally);
    }

    let unnamed = std::mem::take(&mut tally.unnamed);
    println!("{tally:?}");
    assert!(unnamed.is_empty(), "{}", unnamed.join("\n"));
    let all = tally.verdicts;
    assert!(all >= least_verdicts);
    assert!(tally.admitted > all / 5 && tally.refused > all / 5);
    assert!(tally.named.values().sum::<usize>() < all / 5);
    assert!(tally.shared < all / 4);
}

#[test]
fn init_names_every_difference_from_sssd() {
    sandbox::test(|| assert_only_named_differences(Tool::Sssd, 20, 2000));
}

#[test]
fn init_names_every_difference_from_nslcd() {
    sandbox::test(|| assert_only_named_differences(Tool::Nslcd, 10, 1000));
}
