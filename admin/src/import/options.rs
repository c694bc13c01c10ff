//! The options of an old tool's file. Each is taken as it is understood, so that the rest can be
//! named.

use anyhow::{Result, anyhow, bail};

use super::{NewConfig, Note};

#[derive(Clone, Debug)]
pub(crate) struct Setting {
    /// Such as `line 7`.
    pub(crate) location: String,
    /// In lower case.
    pub(crate) key: String,
    pub(crate) value: Vec<u8>,
}

impl Setting {
    /// The value is never quoted, since it may be a password.
    pub(crate) fn fault(&self, complaint: &str) -> anyhow::Error {
        anyhow!("{}: {} {complaint}", self.location, self.key)
    }

    /// Whether the value is one of the words between spaces, in any letter case.
    fn is_one_of(&self, words: &str) -> bool {
        let is_value = |word: &str| word.as_bytes().eq_ignore_ascii_case(&self.value);
        words.split(' ').any(is_value)
    }

    pub(crate) fn text(&self) -> Result<String> {
        match String::from_utf8(self.value.clone()) {
            Ok(text) if text.contains(|letter: char| letter.is_control() && letter != '\t') => {
                Err(self.fault("holds a control character; remove it"))
            }
            Ok(text) if text.split_whitespace().skip(1).any(|word| matches!(word, "#" | ";")) => {
                Err(self.fault("ends in a comment, which this format reads as part of the value; give it its own line"))
            }
            Ok(text) => Ok(text),
            Err(_) => Err(self.fault("is not UTF-8; save the file in that encoding")),
        }
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Options(pub Vec<Setting>);

impl Options {
    pub(crate) fn add(&mut self, location: String, key: String, value: &[u8]) {
        self.0.push(Setting {
            location,
            key,
            value: value.to_vec(),
        });
    }

    /// Every setting of an option that may be repeated, less the empty ones.
    pub(crate) fn all(&mut self, key: &str) -> Vec<Setting> {
        let settings = self.0.extract_if(.., |setting| setting.key == key);
        settings.filter(|each| !each.value.is_empty()).collect()
    }

    /// The words, between spaces or commas, in all settings of an option.
    pub(crate) fn words(&mut self, key: &str) -> Result<Vec<String>> {
        let mut words = Vec::new();
        for setting in self.all(key) {
            words.extend(setting.text()?.split([' ', '\t', ',']).map(String::from));
        }
        words.retain(|word| !word.is_empty());
        Ok(words)
    }

    /// The last setting of an option. An empty one unsets it.
    pub(crate) fn last(&mut self, key: &str) -> Option<Setting> {
        let settings = self.0.extract_if(.., |setting| setting.key == key);
        settings.last().filter(|setting| !setting.value.is_empty())
    }

    pub(crate) fn text(&mut self, key: &str) -> Result<Option<String>> {
        self.last(key).map(|setting| setting.text()).transpose()
    }

    /// Items between commas.
    pub(crate) fn list(&mut self, key: &str) -> Result<Vec<String>> {
        let text = self.text(key)?.unwrap_or_default();
        let items = text.split(',').map(|item| item.trim().to_owned());
        Ok(items.filter(|item| !item.is_empty()).collect())
    }

    /// One of the `words` between spaces, in any letter case.
    pub(crate) fn choice<'a>(&mut self, key: &str, words: &'a str) -> Result<Option<&'a str>> {
        let Some(setting) = self.last(key) else {
            return Ok(None);
        };
        let text = setting.text()?;
        match words.split(' ').find(|it| it.eq_ignore_ascii_case(&text)) {
            Some(word) => Ok(Some(word)),
            None => Err(setting.fault(&format!("must be one of {}", words.replace(' ', ", ")))),
        }
    }

    pub(crate) fn flag(&mut self, key: &str) -> Result<Option<bool>> {
        let word = self.choice(key, "true false yes no on off 1 0")?;
        Ok(word.map(|word| matches!(word, "true" | "yes" | "on" | "1")))
    }

    pub(crate) fn number(&mut self, key: &str) -> Result<Option<u32>> {
        let Some(setting) = self.last(key) else {
            return Ok(None);
        };
        let fault = |_| setting.fault("must be a whole number from 0 to 4294967295");
        setting.text()?.parse().map(Some).map_err(fault)
    }

    /// Whether the option is set to something other than one of the words in `usual`. It is left
    /// for whoever takes it.
    pub(crate) fn differs(&self, key: &str, usual: &str) -> bool {
        let last = self.0.iter().rfind(|setting| setting.key == key);
        last.is_some_and(|setting| !setting.value.is_empty() && !setting.is_one_of(usual))
    }

    /// Accounts for every option that was not taken.
    pub(crate) fn explain_rest(self, rules: &Rest, new: &mut NewConfig) {
        let mut jobs = vec![Vec::new(); rules.jobs.len()];
        for setting in self.0.iter().filter(|setting| !setting.value.is_empty()) {
            let key = setting.key.as_str();
            let lost = rules.lost.iter().find(|rule| is_among(key, rule.0));
            let job = rules.jobs.iter().position(|rule| is_among(key, rule.1));
            if let Some((_, usual, effect)) = lost {
                if !setting.is_one_of(usual) {
                    new.note(Note::Lost, key, effect);
                }
            } else if let Some(job) = job {
                if !setting.is_one_of("none") && !jobs[job].contains(&key) {
                    jobs[job].push(key);
                }
            } else if !is_among(key, rules.harmless) {
                let effect =
                    "nsswarm has no such setting; `nsswarm verify` shows whether it matters";
                new.note(Note::Lost, key, effect);
                let doubt =
                    "nsswarm cannot tell whether it limits logins; remove it if it does nothing";
                new.note(Note::Access, key, doubt);
            }
        }
        for ((job, _), keys) in rules.jobs.iter().zip(jobs) {
            if !keys.is_empty() {
                new.note(Note::Stays, job, keys.join(", "));
            }
        }
    }
}

/// What becomes of options that have no equivalent. Patterns stand between commas, and `*` at
/// either end matches all.
pub(crate) struct Rest {
    /// Patterns, the values (between spaces) with which they do no harm, and what happens with any
    /// other.
    pub(crate) lost: &'static [(&'static str, &'static str, &'static str)],
    /// A job that nsswarm does not do, and its patterns.
    pub(crate) jobs: &'static [(&'static str, &'static str)],
    /// Tuning and logging, which change no answer, and options that do nothing in the old tool as
    /// it is set up.
    pub(crate) harmless: &'static str,
}

fn is_among(key: &str, patterns: &str) -> bool {
    patterns.split(',').map(str::trim).any(|pattern| {
        match (pattern.starts_with('*'), pattern.ends_with('*')) {
            (true, true) => key.contains(pattern.trim_matches('*')),
            (true, false) => key.ends_with(&pattern[1..]),
            (false, true) => key.starts_with(pattern.trim_end_matches('*')),
            (false, false) => key == pattern,
        }
    })
}

/// The lines that are neither blank nor comments, trimmed, each with its location.
pub(crate) fn lines(bytes: &[u8]) -> Vec<(String, Vec<u8>)> {
    let text = nsswarm_core::text::decode(bytes);
    let lines = text
        .split(|&byte| byte == b'\n')
        .map(<[u8]>::trim_ascii)
        .zip(1..);
    let lines = lines.filter(|(line, _)| !matches!(line.first(), None | Some(b'#' | b';')));
    lines
        .map(|(line, number)| (format!("line {number}"), line.to_vec()))
        .collect()
}

/// The first word, and the rest.
pub(crate) fn split_word(line: &[u8]) -> (&[u8], &[u8]) {
    let end = line.iter().position(u8::is_ascii_whitespace);
    let (word, rest) = line.split_at(end.unwrap_or(line.len()));
    (word, rest.trim_ascii())
}

/// An option's name in lower case. Anything else is refused unquoted: it may be a password that
/// lost its key.
pub(crate) fn name(location: &str, word: &[u8]) -> Result<String> {
    let is_allowed = |byte: &u8| byte.is_ascii_alphanumeric() || b"_-".contains(byte);
    if word.is_empty() || !word.iter().all(is_allowed) {
        bail!("{location} does not begin with the name of an option; mend it or make it a comment");
    }
    Ok(String::from_utf8_lossy(word).to_ascii_lowercase())
}
