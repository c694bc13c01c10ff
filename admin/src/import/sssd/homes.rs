//! The options of sssd that decide a user's home and shell.

use std::collections::BTreeMap;

use anyhow::Result;

use super::{Domain, Provider};
use crate::import::{NewConfig, Note, options};

/// What sssd serves for a shell that is neither installed nor allowed.
const NO_LOGIN: &str = "/sbin/nologin";

pub(crate) fn import(domain: &mut Domain, new: &mut NewConfig) -> Result<()> {
    let general_fallback = domain.nss.text("fallback_homedir")?;
    let fallback = match domain.options.text("fallback_homedir")? {
        Some(own) => Some(own),
        // The provider's default counts as the domain's own, and so beats that of [nss].
        None if domain.provider == Provider::Ad => Some("/home/%d/%u".into()),
        None => general_fallback,
    };
    let forced = either(domain, "override_homedir")?;
    let substring = either(domain, "homedir_substring")?;
    let substring = substring.as_deref().unwrap_or("/home");

    // Where sssd has no default it leaves the field empty.
    new.set("accounts.default_home", "");
    for (option, key, template) in [
        ("fallback_homedir", "accounts.default_home", fallback),
        ("override_homedir", "accounts.override_home", forced),
    ] {
        let Some(template) = template else {
            continue;
        };
        match home_template(&template, &domain.name, substring) {
            Some(home) => new.set(key, home),
            None => new.note(Note::Lost, option, "nsswarm has no equivalent of %P or %F"),
        }
    }

    let shell = either(domain, "default_shell")?;
    new.set("accounts.default_shell", shell.unwrap_or_default());
    new.set_some("accounts.override_shell", either(domain, "override_shell")?);
    shell_map(domain, new)
}

/// The domain's own setting, or else that of `[nss]`.
fn either(domain: &mut Domain, option: &str) -> Result<Option<String>> {
    let general = domain.nss.text(option)?;
    Ok(domain.options.text(option)?.or(general))
}

/// Fills in what is the same for every user, and keeps what our own templates have.
fn home_template(template: &str, domain: &str, substring: &str) -> Option<String> {
    let mut home = String::new();
    let mut letters = template.chars();
    while let Some(letter) = letters.next() {
        if letter != '%' {
            home.push(letter);
            continue;
        }
        match letters.next()? {
            code @ ('u' | 'U' | 'l' | 'o' | 'h' | '%') => home.extend(['%', code]),
            'd' => home += domain,
            'f' => home.extend(["%u@", domain]),
            'H' => home += substring,
            _ => return None,
        }
    }
    Some(home)
}

/// With either list sssd checks each shell against /etc/shells. Each step here overrides the one
/// before it.
fn shell_map(domain: &mut Domain, new: &mut NewConfig) -> Result<()> {
    let allowed = domain.nss.list("allowed_shells")?;
    let vetoed = domain.nss.list("vetoed_shells")?;
    let fallback = domain.nss.text("shell_fallback")?;
    let fallback = fallback.as_deref().unwrap_or("/bin/sh");
    if allowed.is_empty() && vetoed.is_empty() {
        return Ok(());
    }
    let to_fallback = |shell| (shell, fallback.to_owned());
    let mut map = BTreeMap::from([("*".to_owned(), NO_LOGIN.to_owned())]);
    map.extend(allowed.into_iter().map(to_fallback));
    for (_, line) in options::lines(&domain.host.shells) {
        if let Ok(shell) = str::from_utf8(options::split_word(&line).0) {
            map.insert(shell.into(), shell.into());
        }
    }
    map.extend(vetoed.into_iter().map(to_fallback));
    new.set("accounts.shell_map", toml_edit::Value::from_iter(map));
    let upkeep =
        "accounts.shell_map holds today's /etc/shells; add to it any shell that you install later";
    new.note(Note::Remark, "allowed_shells, vetoed_shells", upkeep);
    Ok(())
}
