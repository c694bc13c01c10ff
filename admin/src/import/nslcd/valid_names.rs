//! `validnames`: nslcd knows no user or group whose name fails this regular expression.

use nsswarm_core::config::Config;

use crate::import::options::Options;
use crate::import::{NewConfig, ldap};

const OPTION: &str = "validnames";
/// From nslcd.conf(5).
const DEFAULT: &str = r"/^[a-z0-9._@$()]([a-z0-9._@$() \~-]*[a-z0-9._@$()~-])?$/i";

pub(crate) fn import(options: &mut Options, new: &mut NewConfig) -> anyhow::Result<()> {
    let value = options.text(OPTION)?;
    match translate(value.as_deref().unwrap_or(DEFAULT)).filter(|pattern| compiles(pattern)) {
        Some(pattern) => new.set("accounts.name_pattern", pattern),
        None => {
            let effect = "nsswarm cannot read this expression; write it as accounts.name_pattern";
            ldap::note_wider(OPTION, effect, new);
        }
    }
    Ok(())
}

fn compiles(pattern: &str) -> bool {
    let mut trial = NewConfig::empty();
    trial.set("source.kind", "files");
    trial.set("source.directory", "/");
    trial.set("accounts.name_pattern", pattern);
    Config::parse(&trial.render("")).is_ok()
}

/// Turns `/POSIX extended expression/` or `/.../i` into the syntax of `name_pattern`. `None` for a
/// form that would mean something else there.
fn translate(value: &str) -> Option<String> {
    let (mut rest, flags) = value.strip_prefix('/')?.rsplit_once('/')?;
    let mut pattern = match flags {
        "" => String::new(),
        "i" => "(?i)".to_owned(),
        _ => return None,
    };
    while let Some(letter) = take_letter(&mut rest) {
        pattern.push(letter);
        match letter {
            '[' => bracket_expression(&mut rest, &mut pattern)?,
            '\\' => {
                let escaped = take_letter(&mut rest)?;
                if escaped.is_alphanumeric() && !"wWsSbB".contains(escaped) {
                    return None;
                }
                pattern.push(escaped);
            }
            '(' | '+' | '}' if rest.starts_with('?') => return None,
            _ => {}
        }
    }
    Some(pattern)
}

/// Moves what follows a `[`, up to its `]`, from `rest` to `pattern`. POSIX has no escapes there.
fn bracket_expression(rest: &mut &str, pattern: &mut String) -> Option<()> {
    for (start, translated) in [('^', "^"), (']', r"\]")] {
        if let Some(after) = rest.strip_prefix(start) {
            pattern.push_str(translated);
            *rest = after;
        }
    }
    loop {
        match take_letter(rest)? {
            ']' => break,
            '[' if rest.starts_with(':') => {
                let (class, after) = rest.split_once(']')?;
                pattern.extend(["[", class, "]"]);
                *rest = after;
            }
            '[' if rest.starts_with(['.', '=']) => return None,
            special @ ('\\' | '[' | '&' | '~') => pattern.extend(['\\', special]),
            plain => pattern.push(plain),
        }
    }
    pattern.push(']');
    Some(())
}

fn take_letter(text: &mut &str) -> Option<char> {
    let letter = text.chars().next()?;
    *text = &text[letter.len_utf8()..];
    Some(letter)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_expression_keeps_its_meaning_or_is_refused() {
        for (posix, expected) in [
            (r"/^[a-z\]+\.x$/i", Some(r"(?i)^[a-z\\]+\.x$")),
            ("/[^][:digit:]&&[/]/", Some(r"[^\][:digit:]\&\&\[/]")),
            (r"/^\d+$/", None),
            (r"/(a)\1/", None),
            ("/a+?/", None),
            ("/[[=a=]]/", None),
            ("/[a/", None),
            ("^a$", None),
        ] {
            assert_eq!(translate(posix).as_deref(), expected, "{posix}");
        }
    }
}
