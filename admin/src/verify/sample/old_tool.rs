//! What the old tool's files suggest for the sample. Nothing here needs to be read rightly: a wrong
//! hint only costs a lookup.

use std::fs::File;

use nsswarm_core::config::{Config, Source};
use nsswarm_proto::old_tool::OldTool;

use crate::import::overrides::Exports;
use crate::import::{self, NewConfig, OldSource, files};

#[derive(Default)]
pub(super) struct OldSettings {
    /// The words of those files and of our `[access]`, in lower case and between spaces.
    words: Vec<u8>,
    /// The names of sssd's domains.
    pub domains: Vec<String>,
    /// The configuration that `init` would write for each directory.
    pub directories: Vec<Config>,
    pub overrides: Exports,
    /// The files in memory that those name as their `bind_password_file`.
    passwords: Vec<File>,
}

impl OldSettings {
    pub(super) fn read(services: &[&str], config: Option<&Config>) -> Self {
        let mut settings = Self::default();
        let mut text = config
            .map(|config| format!("{:?}\n", config.access))
            .unwrap_or_default()
            .into_bytes();
        for tool in OldTool::ALL
            .into_iter()
            .filter(|tool| services.contains(&tool.service()))
        {
            let Ok(old) = files::read(tool.main_path().as_ref()) else {
                continue;
            };
            for bytes in old
                .host
                .snippets
                .iter()
                .map(|(_, bytes)| bytes)
                .chain([&old.bytes])
            {
                text.extend([bytes, &b"\n"[..]].concat());
            }
            let sources = import::sources_in_use(tool).unwrap_or_default();
            for new in sources.iter().filter_map(OldSource::imported) {
                let config = settings.config_of(new);
                settings.directories.extend(config);
            }
        }
        for line in String::from_utf8_lossy(&text).lines() {
            let domain = line
                .trim()
                .strip_prefix("[domain/")
                .and_then(|rest| rest.split([']', '/']).next());
            settings.domains.extend(domain.map(String::from));
        }
        settings.overrides = Exports::of_domains(&settings.domains);
        settings.words = words(&text);
        settings
    }

    fn config_of(&mut self, new: &NewConfig) -> Option<Config> {
        let (file, path) =
            crate::files::in_memory(new.password.as_deref().unwrap_or_default()).ok()?;
        let text = new.render(&path);
        self.passwords.push(file);
        let config = Config::parse(&text).ok()?;
        let is_ldap = config
            .directories()
            .any(|it| matches!(it.kind, Source::Ldap(_)));
        is_ldap.then_some(config)
    }

    /// Whether any setting has this name of an account or an attribute in it.
    pub(super) fn mentions(&self, name: &[u8]) -> bool {
        let bare = name.split(|&byte| byte == b'@').next().unwrap_or_default();
        memchr::memmem::find(&self.words, &words(bare)).is_some()
    }
}

fn words(text: &[u8]) -> Vec<u8> {
    let mut words = vec![b' '];
    for word in text.split(|byte| byte.is_ascii() && !byte.is_ascii_alphanumeric()) {
        if !word.is_empty() {
            words.extend(word.to_ascii_lowercase());
            words.push(b' ');
        }
    }
    words
}
