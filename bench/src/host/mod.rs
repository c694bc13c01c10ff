//! Measures this host's own NSS, as it is configured.
//!
//! Nothing says what the right answers are here. So the first answer to a key must be about that
//! key, and every later one must equal the first.

pub mod clues;
mod report;

use std::collections::{BTreeSet, HashSet};
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{fs, mem};

use anyhow::{Context, Result, bail, ensure};
use clap::builder::RangedU64ValueParser;

use self::clues::Gather;
use self::report::{Case, Report, Row};
use crate::machine::Machine;
use crate::output::{self, Progress};
use crate::probe::glibc::Database;
use crate::probe::question::{Account, Call, Key};
use crate::probe::timing::{Enumerate, Learned, Listing, Once, Repeat, Tally};
use crate::probe::{self, Job, TimedOut};

/// Few, since each one may be a search on the directory's server.
const UNKNOWN_KEYS: u32 = 4;
const NEW_PROCESSES: usize = 101;
/// An enumeration gets this many times the time of a row.
const ENUMERATION_ROWS: u32 = 6;

#[derive(clap::Args)]
pub struct Options {
    /// Print JSON instead of a table
    #[arg(long)]
    json: bool,
    /// Ask for these users, instead of those that can be found
    #[arg(long = "user", value_name = "NAME", value_delimiter = ',')]
    users: Vec<String>,
    /// The most keys to ask for in each row
    #[arg(long, value_name = "N", default_value_t = 1000)]
    #[arg(value_parser = RangedU64ValueParser::<usize>::new().range(1..=1_000_000))]
    keys: usize,
    /// Threads for the row that has several
    #[arg(long, value_name = "N", default_value_t = 2)]
    #[arg(value_parser = RangedU64ValueParser::<usize>::new().range(2..=1024))]
    threads: usize,
    /// How long to measure each row
    #[arg(long, value_name = "DURATION", default_value = "500ms", value_parser = duration)]
    time: Duration,
    /// Give up when a row takes this much longer than it should
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = duration)]
    timeout: Duration,
}

fn duration(text: &str) -> Result<Duration, String> {
    let allowed = Duration::from_millis(1)..=Duration::from_hours(1);
    let parsed = humantime::parse_duration(text)
        .ok()
        .filter(|duration| allowed.contains(duration));
    parsed
        .ok_or_else(|| "give a time from 1ms to 1h with its unit, such as 500ms or 10s".to_owned())
}

pub fn run(options: &Options) -> Result<()> {
    let nsswitch = fs::read_to_string("/etc/nsswitch.conf").unwrap_or_default();
    let services = |database: &str| {
        let line = nsswitch
            .lines()
            .find_map(|line| line.trim_start().strip_prefix(database));
        line.unwrap_or("files")
            .split_whitespace()
            .collect::<Vec<_>>()
            .join(" ")
    };
    let report = Report {
        format_version: 1,
        machine: Machine::this(),
        passwd_services: services("passwd:"),
        group_services: services("group:"),
        nscd_socket: Path::new("/var/run/nscd/socket").exists(),
        local_accounts_only: false,
        results: Vec::new(),
        notes: Vec::new(),
        complete: false,
    };
    let mut survey = Survey {
        options,
        report,
        progress: Progress::new(),
    };
    let outcome = survey.measure();
    let Survey {
        mut report,
        progress,
        ..
    } = survey;
    drop(progress);
    report.complete = outcome.is_ok();
    output::print(&if options.json {
        serde_json::to_string_pretty(&report)?
    } else {
        report.to_string()
    })?;
    match outcome {
        Err(error) if error.is::<TimedOut>() => {
            bail!("{error:#}; check the directory's server, or raise --timeout")
        }
        other => other,
    }
}

struct Survey<'a> {
    options: &'a Options,
    report: Report,
    progress: Progress,
}

/// Keys that may exist. No account is in both lists, so that each first time is one.
#[derive(Default)]
struct Candidates {
    ids: BTreeSet<u32>,
    names: BTreeSet<String>,
}

impl Candidates {
    fn split(accounts: &[Account]) -> Self {
        let (by_id, by_name) = accounts.split_at(accounts.len() / 2);
        let names = by_name.iter().map(|account| account.name.clone()).collect();
        Self {
            ids: by_id.iter().map(|account| account.id).collect(),
            names,
        }
    }

    /// Those that are not in `file`. Lookups of the others never reach the directory.
    fn beyond(mut self, file: &str) -> Self {
        let text = String::from_utf8_lossy(&fs::read(file).unwrap_or_default()).into_owned();
        for mut fields in text.lines().map(|line| line.split(':')) {
            self.names.remove(fields.next().unwrap_or_default());
            fields
                .nth(1)
                .and_then(|id| id.parse().ok())
                .map(|id| self.ids.remove(&id));
        }
        self
    }
}

impl Survey<'_> {
    fn measure(&mut self) -> Result<()> {
        let listed_users = self.list(Database::Passwd)?;
        let listed_groups = self.list(Database::Group)?;
        let sample = |listing: &Option<Listing>| {
            Candidates::split(listing.as_ref().map_or(&[], |it| &it.sample))
        };

        let (mut users, mut groups) = (sample(&listed_users), sample(&listed_groups));
        if self.options.users.is_empty() {
            self.progress.stage("looking for accounts", 1);
            let clues = self
                .unless_it_hangs("The search for accounts", Gather, self.options.time)?
                .unwrap_or_default();
            users.ids.extend(clues.uids);
            users.names.extend(clues.names);
            groups.ids.extend(clues.gids);
            users = users.beyond("/etc/passwd");
        } else {
            users = Candidates {
                names: self.options.users.iter().cloned().collect(),
                ..Candidates::default()
            };
        }

        let mut found = self.by_id_and_name([Call::UserById, Call::UserByName], users)?;
        if found.is_empty() && self.options.users.is_empty() {
            self.report.local_accounts_only = true;
            found =
                self.by_id_and_name([Call::UserById, Call::UserByName], sample(&listed_users))?;
        }
        ensure!(
            !found.is_empty(),
            "no user was found; name one that `getent passwd NAME` finds with --user"
        );
        groups.ids.extend(found.iter().map(|user| user.gid));
        if !self.report.local_accounts_only {
            groups = groups.beyond("/etc/group");
        }
        if self
            .by_id_and_name([Call::GroupById, Call::GroupByName], groups)?
            .is_empty()
        {
            self.report
                .notes
                .push("No group outside /etc/group was found, so none was timed.".to_owned());
        }

        let with_gids = found.iter().map(|user| Key {
            id: user.gid,
            ..Key::name(&user.name)
        });
        let lists = self.first_time(Call::GroupsOfUser, Case::FirstTime, with_gids.collect())?;
        self.repeated(Call::GroupsOfUser, Case::Repeated, 1, &lists)?;
        self.misses()?;
        let by_id = self.ask_once(
            Call::UserById,
            found.iter().map(|user| Key::id(user.id)).collect(),
        )?;
        self.repeated(Call::UserById, Case::Repeated, self.options.threads, &by_id)?;
        self.new_processes(&by_id)?;
        self.enumeration("getpwent_r", Database::Passwd, listed_users)?;
        self.enumeration("getgrent_r", Database::Group, listed_groups)
    }

    /// Measures both ways to ask for the candidates, and returns those that exist.
    fn by_id_and_name(&mut self, calls: [Call; 2], candidates: Candidates) -> Result<Vec<Account>> {
        let [by_id, by_name] = calls;
        let keys = candidates.ids.into_iter().map(Key::id).collect();
        let mut ids = self.first_time(by_id, Case::FirstTime, keys)?;
        let keys = candidates
            .names
            .iter()
            .map(|name| Key::name(name))
            .collect();
        let mut names = self.first_time(by_name, Case::FirstTime, keys)?;
        let mut seen = HashSet::new();
        let found = ids
            .iter()
            .chain(&names)
            .filter_map(|learned| learned.account.clone());
        let found: Vec<_> = found.filter(|account| seen.insert(account.id)).collect();
        if ids.is_empty() {
            ids = self.ask_once(
                by_id,
                found.iter().map(|account| Key::id(account.id)).collect(),
            )?;
        }
        if names.is_empty() {
            names = self.ask_once(
                by_name,
                found
                    .iter()
                    .map(|account| Key::name(&account.name))
                    .collect(),
            )?;
        }
        self.repeated(by_id, Case::Repeated, 1, &ids)?;
        self.repeated(by_name, Case::Repeated, 1, &names)?;
        Ok(found)
    }

    fn misses(&mut self) -> Result<()> {
        // Drawn anew in each run, or a second run would find them in a negative cache.
        let first = fastrand::u32(2_100_000_000..2_140_000_000);
        let ids = first..=first + UNKNOWN_KEYS;
        let names = ids
            .clone()
            .map(|id| Key::name(&format!("nsswarm-bench{id}")))
            .collect();
        for (call, keys) in [
            (Call::UserById, ids.map(Key::id).collect()),
            (Call::UserByName, names),
        ] {
            let unknown = self.first_time(call, Case::FirstMiss, keys)?;
            self.repeated(call, Case::RepeatedMiss, 1, &unknown)?;
        }
        Ok(())
    }

    /// Adds a row for the keys that exist, or for [`Case::FirstMiss`] those that do not, and
    /// returns them.
    fn first_time(&mut self, call: Call, case: Case, mut keys: Vec<Key>) -> Result<Vec<Learned>> {
        if keys.is_empty() {
            return Ok(Vec::new());
        }
        self.progress
            .stage(&format!("{}, first time", call.function()), 1);
        fastrand::shuffle(&mut keys);
        keys.truncate(self.options.keys);
        let (untimed, limit) = (usize::from(keys.len() > 1), self.options.time);
        let mut asked = self
            .probe(
                Once {
                    call,
                    keys,
                    untimed,
                    limit,
                },
                limit,
            )
            .context(call.function())?;
        let wants_hits = case == Case::FirstTime;
        if let Some(timing) = if wants_hits { asked.hits } else { asked.misses } {
            self.report.results.push(Row::new(
                call.function(),
                case,
                1,
                timing.calls as usize,
                timing,
            ));
        }
        asked.learned.retain(|learned| learned.exists == wants_hits);
        Ok(asked.learned)
    }

    /// As [`Self::first_time`], with no row.
    fn ask_once(&mut self, call: Call, keys: Vec<Key>) -> Result<Vec<Learned>> {
        let rows = mem::take(&mut self.report.results);
        let learned = self.first_time(call, Case::FirstTime, keys);
        self.report.results = rows;
        learned
    }

    fn repeated(
        &mut self,
        call: Call,
        case: Case,
        threads: usize,
        learned: &[Learned],
    ) -> Result<()> {
        if learned.is_empty() {
            return Ok(());
        }
        self.progress
            .stage(&format!("{}, repeated", call.function()), 1);
        let keys: Vec<_> = learned.iter().map(|learned| learned.key.clone()).collect();
        let (untimed, limit) = (keys.len(), self.options.time / 2);
        let job = Repeat {
            call,
            keys,
            untimed,
            threads,
            limit,
            percentiles: true,
        };
        // Asking for each key once took no longer than a row before.
        let timing = self
            .probe(job, self.options.time * 2)
            .with_context(|| format!("{}, repeated", call.function()))?;
        self.report.results.push(Row::new(
            call.function(),
            case,
            threads,
            learned.len(),
            timing,
        ));
        Ok(())
    }

    fn new_processes(&mut self, users: &[Learned]) -> Result<()> {
        self.progress
            .stage("the first lookup of a new process", NEW_PROCESSES);
        let call = Call::UserById;
        let limit = self.options.time;
        let start = Instant::now();
        let mut tally = Tally::new();
        for user in users
            .iter()
            .cycle()
            .take(NEW_PROCESSES)
            .take_while(|_| start.elapsed() < limit * 2)
        {
            let job = Once {
                call,
                keys: vec![user.key.clone()],
                untimed: 0,
                limit,
            };
            let asked = self
                .probe(job, limit)
                .context("the first lookup of a new process")?;
            tally.add(1, asked.hits.context("a known user was not found")?.mean_ns);
            self.progress.step();
        }
        let keys = |calls| users.len().min(calls as usize);
        let row = tally.timing().map(|timing| {
            Row::new(
                call.function(),
                Case::NewProcess,
                1,
                keys(timing.calls),
                timing,
            )
        });
        self.report.results.extend(row);
        Ok(())
    }

    fn list(&mut self, database: Database) -> Result<Option<Listing>> {
        let name = if database == Database::Passwd {
            "users"
        } else {
            "groups"
        };
        self.progress.stage(&format!("enumerating {name}"), 1);
        let limit = self.options.time * ENUMERATION_ROWS;
        // Half go by id and half by name, and some are local.
        let job = Enumerate {
            database,
            limit,
            sample: self.options.keys * 2 + 200,
        };
        self.unless_it_hangs(&format!("The enumeration of {name}"), job, limit)
    }

    /// Times a second enumeration, which the first one checks.
    fn enumeration(
        &mut self,
        function: &'static str,
        database: Database,
        first: Option<Listing>,
    ) -> Result<()> {
        let Some(first) = first else { return Ok(()) };
        let second = if first.is_complete {
            self.list(database)?
        } else {
            None
        };
        match second.filter(|second| second.is_complete) {
            Some(Listing { digest, .. }) if digest != first.digest => {
                bail!(
                    "wrong answer: two enumerations by {function} differ; if an account was changed, run again"
                )
            }
            Some(Listing { timing, .. }) => {
                let row = timing.map(|timing| {
                    Row::new(
                        function,
                        Case::Enumeration,
                        1,
                        timing.calls as usize,
                        timing,
                    )
                });
                self.report.results.extend(row);
            }
            None => self.report.notes.push(format!(
                "{function} did not reach the end in time; raise --time for it."
            )),
        }
        Ok(())
    }

    /// For a job that the run can do without.
    fn unless_it_hangs<J: Job>(
        &mut self,
        what: &str,
        job: J,
        due: Duration,
    ) -> Result<Option<J::Outcome>> {
        match self.probe(job, due) {
            Err(error) if error.is::<TimedOut>() => {
                self.report
                    .notes
                    .push(format!("{what} was given up: {error}."));
                Ok(None)
            }
            other => other.map(Some).context(what.to_lowercase()),
        }
    }

    fn probe<J: Job>(&self, job: J, due: Duration) -> Result<J::Outcome> {
        probe::run(
            Command::new(probe::this_program()?),
            job,
            due + self.options.timeout,
        )
    }
}
