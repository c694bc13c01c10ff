//! The syntax of sssd.conf.

use anyhow::{Result, bail};

use crate::import::Host;
use crate::import::options::{self, Options};

#[derive(Clone, Default)]
pub(crate) struct Ini {
    /// Names are as first written, and match in any letter case.
    sections: Vec<(String, Options)>,
    /// The locations of lines with something before their `=` that can be no option's name.
    pub(crate) odd_lines: Vec<String>,
}

impl Ini {
    /// The main file, and then the snippets, whose settings override the earlier ones.
    pub(crate) fn of(bytes: &[u8], host: &Host) -> Result<Self> {
        let mut ini = Self::default();
        ini.read("", bytes)?;
        for (name, snippet) in &host.snippets {
            ini.read(&format!("conf.d/{name}: "), snippet)?;
        }
        Ok(ini)
    }

    /// `origin` goes before the line number in messages.
    fn read(&mut self, origin: &str, bytes: &[u8]) -> Result<()> {
        let mut current = None;
        for (location, line) in options::lines(bytes) {
            let location = format!("{origin}{location}");
            if let Some(opened) = line.strip_prefix(b"[") {
                current = Some(self.index_of(section_name(&location, opened)?));
                continue;
            }
            let equals = line.iter().position(|&byte| byte == b'=');
            let (Some(section), Some(equals)) = (current, equals) else {
                bail!(
                    "{location} is no `option = value` under a [section]; mend it or make it a comment"
                );
            };
            let word = line[..equals].trim_ascii();
            let key = match options::name(&location, word) {
                Ok(key) => key,
                // The rest of a DN or of a filter. Any other oddity, such as an unseen letter, may
                // hide a real option.
                Err(_) if word.iter().any(|byte| b",()".contains(byte)) => {
                    self.odd_lines.push(location);
                    continue;
                }
                Err(error) => return Err(error),
            };
            let (_, options) = &mut self.sections[section];
            options.add(location, key, line[equals + 1..].trim_ascii());
        }
        Ok(())
    }

    pub(crate) fn section(&mut self, name: &str) -> &mut Options {
        let index = self.index_of(name);
        &mut self.sections[index].1
    }

    pub(crate) fn into_sections(self) -> Vec<(String, Options)> {
        self.sections
    }

    /// The names of the `[domain/NAME]` sections, and those of the `[domain/NAME/OTHER]` sections
    /// for trusted domains, as `NAME/OTHER`.
    pub(crate) fn domains(&self) -> (Vec<String>, Vec<String>) {
        let mut names = Vec::new();
        for (heading, _) in &self.sections {
            if let Some((kind, name)) = heading.split_once('/')
                && kind.eq_ignore_ascii_case("domain")
            {
                names.push(name.to_owned());
            }
        }
        names.into_iter().partition(|name| !name.contains('/'))
    }

    fn index_of(&mut self, name: &str) -> usize {
        let mut headings = self.sections.iter().map(|(heading, _)| heading);
        if let Some(index) = headings.position(|heading| heading.eq_ignore_ascii_case(name)) {
            return index;
        }
        self.sections.push((name.to_owned(), Options::default()));
        self.sections.len() - 1
    }
}

/// `opened` is a line after its `[`.
fn section_name<'a>(location: &str, opened: &'a [u8]) -> Result<&'a str> {
    let Some(end) = opened.iter().position(|&byte| byte == b']') else {
        bail!("{location} lacks its closing ]; add it");
    };
    match str::from_utf8(&opened[..end]) {
        Ok(name) => Ok(name.trim()),
        Err(_) => bail!("{location} is not UTF-8; save the file in that encoding"),
    }
}
