//! The syntax of sssd.conf.

use anyhow::bail;

use crate::import::options::{self, Options, Setting};

#[derive(Default)]
pub struct Ini {
    /// Names are as first written, and match in any letter case.
    sections: Vec<(String, Options)>,
}

impl Ini {
    /// Adds a file, whose settings override the earlier ones. `origin` goes before the line number in messages.
    pub fn read(&mut self, origin: &str, bytes: &[u8]) -> anyhow::Result<()> {
        let mut current = None;
        for (place, line) in options::lines(bytes) {
            let place = format!("{origin}{place}");
            if let Some(opened) = line.strip_prefix(b"[") {
                let opened = String::from_utf8_lossy(opened);
                let Some((name, _)) = opened.split_once(']') else { bail!("{place} lacks its closing ]; add it") };
                current = Some(self.index_of(name.trim()));
            } else if let (Some(section), Some(equals)) = (current, line.iter().position(|&byte| byte == b'=')) {
                let key = options::name(&place, line[..equals].trim_ascii())?;
                self.sections[section].1.0.push(Setting {
                    place,
                    key,
                    value: line[equals + 1..].trim_ascii().to_vec(),
                });
            } else {
                bail!("{place} is no `option = value` under a [section]; mend it or make it a comment");
            }
        }
        Ok(())
    }

    pub fn section(&mut self, name: &str) -> &mut Options {
        let index = self.index_of(name);
        &mut self.sections[index].1
    }

    /// The names of the `[domain/NAME]` sections, and as `NAME/OTHER` of those for trusted domains.
    pub fn domains(&self) -> Vec<String> {
        let parts = self.sections.iter().filter_map(|(name, _)| name.split_once('/'));
        parts.filter(|(kind, _)| kind.eq_ignore_ascii_case("domain")).map(|(_, name)| name.to_owned()).collect()
    }

    fn index_of(&mut self, name: &str) -> usize {
        self.sections.iter().position(|(known, _)| known.eq_ignore_ascii_case(name)).unwrap_or_else(|| {
            self.sections.push((name.to_owned(), Options::default()));
            self.sections.len() - 1
        })
    }
}
