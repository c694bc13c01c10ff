//! The `map` lines of nslcd.conf.

use crate::import::options::Options;
use crate::import::{NewConfig, Note};

const NO_EXPRESSION: &str = "nsswarm has no equivalent of this expression";

/// Each option, with the table under `[source]` and the key among its attributes that it sets.
const ATTRIBUTES: [(&str, &str, &str); 11] = [
    ("map passwd uid", "users", "name"),
    ("map passwd uidnumber", "users", "uid"),
    ("map passwd gidnumber", "users", "gid"),
    ("map passwd gecos", "users", "gecos"),
    ("map group cn", "groups", "name"),
    ("map group gidnumber", "groups", "gid"),
    ("map group memberuid", "groups", "member_name"),
    ("map group member", "groups", "member_dn"),
    ("map netgroup cn", "netgroups", "name"),
    ("map netgroup nisnetgrouptriple", "netgroups", "triple"),
    ("map netgroup membernisnetgroup", "netgroups", "member"),
];

/// The forms of nslcd's attribute expressions that we can follow.
enum Mapping<'a> {
    Attribute(&'a str),
    /// `"${attribute:-otherwise}"`
    Either(&'a str, &'a str),
    /// `"${attribute:+text}"`, which is empty for an entry without the attribute.
    IfSet(&'a str, &'a str),
    Text(&'a str),
}

impl<'a> Mapping<'a> {
    fn parse(value: &'a str) -> Self {
        let Some(text) = between("\"", value, '"') else {
            return Self::Attribute(value);
        };
        let inner = between("${", text, '}').or(text.strip_prefix('$'));
        let Some(inner) = inner else {
            return Self::Text(text);
        };
        let (name, rest) = inner.split_at(inner.find(ends_a_name).unwrap_or(inner.len()));
        match rest.split_at_checked(2) {
            _ if name.is_empty() => Self::Text(text),
            _ if rest.is_empty() => Self::Attribute(name),
            _ if !text.starts_with("${") => Self::Text(text),
            Some((":-", otherwise)) => Self::Either(name, otherwise),
            Some((":+", instead)) => Self::IfSet(name, instead),
            _ => Self::Text(text),
        }
    }
}

fn between<'a>(opening: &str, text: &'a str, closing: char) -> Option<&'a str> {
    text.strip_prefix(opening)?.strip_suffix(closing)
}

fn ends_a_name(letter: char) -> bool {
    !letter.is_ascii_alphanumeric()
}

pub(crate) fn import(options: &mut Options, new: &mut NewConfig) -> anyhow::Result<()> {
    new.set("source.groups.attributes.member_dn", "member");
    for (option, table, field) in ATTRIBUTES {
        let Some(value) = options.text(option)? else {
            continue;
        };
        let key = &format!("source.{table}.attributes.{field}");
        match Mapping::parse(&value) {
            Mapping::Attribute(name) | Mapping::Either(name, "$cn" | "${cn}") => new.set(key, name),
            Mapping::Text("") if option.starts_with("map group member") => new.set(key, ""),
            Mapping::Text(gid)
                if option == "map passwd gidnumber" && gid.parse::<u32>().is_ok() =>
            {
                let offset = new.number("source.gid_offset").unwrap_or(0);
                new.set(
                    "accounts.override_gid",
                    gid.parse::<i64>()? + i64::from(offset),
                );
            }
            Mapping::IfSet(attribute, _) if option == "map passwd gidnumber" => {
                new.note(Note::Ids, option, NO_EXPRESSION);
                let risk = format!(
                    "nslcd knows no user without {attribute}; demand that in `filter passwd`, and map to a plain number"
                );
                new.note_lost_bar(option, &risk);
            }
            _ if option.ends_with("idnumber") => new.note(Note::Ids, option, NO_EXPRESSION),
            _ => new.note(Note::Lost, option, NO_EXPRESSION),
        }
    }

    let name = name_attribute(new);
    let uid = new.text("source.users.attributes.uid");
    // `%U` is the uid that is served, which an offset makes differ from the attribute's value.
    let uid = Some(uid.unwrap_or("uidNumber").to_owned()).filter(|_| !new.has("source.uid_offset"));
    for (option, field) in [
        ("map passwd homedirectory", "home"),
        ("map passwd loginshell", "shell"),
    ] {
        // nslcd leaves a missing field empty.
        new.set(&format!("accounts.default_{field}"), "");
        let Some(value) = options.text(option)? else {
            continue;
        };
        let attribute_key = &format!("source.users.attributes.{field}");
        let (kind, text) = match Mapping::parse(&value) {
            Mapping::Attribute(attribute) => {
                new.set(attribute_key, attribute);
                continue;
            }
            Mapping::Either(attribute, otherwise) => {
                new.set(attribute_key, attribute);
                ("default", otherwise)
            }
            Mapping::IfSet(attribute, shell) if field == "shell" && is_plain(shell) => {
                new.set(attribute_key, attribute);
                let map = toml_edit::Value::from_iter([("*", shell)]);
                new.set("accounts.shell_map", map);
                continue;
            }
            Mapping::IfSet(..) => ("override", value.as_str()),
            Mapping::Text(text) => ("override", text),
        };
        let template = match field {
            "home" => home_template(text, &name, uid.as_deref()),
            _ => Some(text.to_owned()),
        };
        match template.filter(|template| is_plain(template)) {
            Some(template) => new.set(&format!("accounts.{kind}_{field}"), template),
            None if field == "shell" => {
                let risk = "nsswarm has no equivalent of this expression, which may give a user a shell that allows no login; \
                    bar such users with access.filter, choose the shell under [accounts], and remove the line";
                new.note_lost_bar(option, risk);
            }
            None => new.note(Note::Lost, option, NO_EXPRESSION),
        }
    }

    for option in ["map passwd userpassword", "map shadow userpassword"] {
        let Some(value) = options.text(option)? else {
            continue;
        };
        match Mapping::parse(&value.replace(r"#{crypt\}", "").replace(r"#{CRYPT\}", "")) {
            Mapping::Attribute(name) => new.set("source.users.attributes.password", name),
            Mapping::Text("*" | "x") => {}
            _ => new.note(Note::Lost, option, NO_EXPRESSION),
        }
    }
    if let Some(value) = options.text("map shadow uid")?
        && !value.eq_ignore_ascii_case(&name)
    {
        let limit = "a shadow record has its user's name";
        new.note(Note::Lost, format!("map shadow uid {value}"), limit);
    }
    Ok(())
}

/// Whether a part of an expression stands for itself.
fn is_plain(text: &str) -> bool {
    !text.contains(['$', '\\', '}'])
}

/// Notes the maps by which pam_unix refuses a user for a password's age. pam_ldap does not check
/// that at a login by key.
pub(crate) fn note_mapped_ageing(options: &mut Options, new: &mut NewConfig) {
    for attribute in ["shadowLastChange", "shadowMax", "shadowInactive"] {
        let option = format!("map shadow {}", attribute.to_ascii_lowercase());
        let usual =
            format!(r#"{attribute} "${attribute}" "${{{attribute}}}" "${{{attribute}:--1}}""#);
        // With these a password never gets too old, unless another map gives it a limit.
        let harmless = r#"pwdLastSet "" "-1""#;
        if !options.differs(&option, &usual) {
            options.last(&option);
        } else if options.differs(&option, harmless) {
            options.last(&option);
            let risk = format!(
                "nsswarm reads only {attribute}, so a user whose password is too old by this map would get in; \
                 store the value in each entry, and remove the line"
            );
            new.note_lost_bar(&option, &risk);
        }
    }
}

/// The attribute that holds a user's name.
pub(crate) fn name_attribute(new: &NewConfig) -> String {
    let attribute = new.text("source.users.attributes.name");
    attribute.unwrap_or("uid").to_owned()
}

/// Turns `$attribute` and `${attribute}` into `%u` and `%U`, where they are the user's name and
/// uid.
fn home_template(text: &str, name: &str, uid: Option<&str>) -> Option<String> {
    let text = text.replace('%', "%%");
    let mut pieces = text.split('$');
    let mut template = pieces.next()?.to_owned();
    for piece in pieces {
        let (attribute, rest) = match piece.strip_prefix('{') {
            Some(opened) => opened.split_once('}')?,
            None => piece.split_at(piece.find(ends_a_name).unwrap_or(piece.len())),
        };
        let is = |known: &str| known.eq_ignore_ascii_case(attribute);
        let code = if is(name) {
            "%u"
        } else if uid.is_some_and(is) {
            "%U"
        } else if is(&format!("{name}:0:1")) {
            "%l"
        } else {
            return None;
        };
        template.extend([code, rest]);
    }
    Some(template)
}
