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
    Text(&'a str),
}

impl<'a> Mapping<'a> {
    fn parse(value: &'a str) -> Self {
        let Some(text) = between("\"", value, '"') else {
            return Self::Attribute(value);
        };
        let is_name = |word: &str| !word.is_empty() && !word.contains(ends_a_name);
        let inner = between("${", text, '}').or(text.strip_prefix('$'));
        match inner.map(|inner| (inner, inner.split_once(":-"))) {
            Some((name, None)) if is_name(name) => Self::Attribute(name),
            Some((_, Some((name, otherwise)))) if is_name(name) => Self::Either(name, otherwise),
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
            Mapping::Attribute(name) if name.to_ascii_lowercase().starts_with("objectsid:") => {
                let cure = "ids come from SIDs only with the schema ad and id_mapping; to get nslcd's, set \
                    default_domain_sid under [source.id_ranges], and min to the offset";
                new.note(Note::Ids, option, cure);
            }
            Mapping::Attribute(name) | Mapping::Either(name, "$cn" | "${cn}") => new.set(key, name),
            Mapping::Text("") if option.starts_with("map group member") => new.set(key, ""),
            Mapping::Text(gid)
                if option == "map passwd gidnumber" && gid.parse::<u32>().is_ok() =>
            {
                new.set("accounts.override_gid", gid.parse::<i64>()?);
            }
            _ if option.ends_with("idnumber") => new.note(Note::Ids, option, NO_EXPRESSION),
            _ => new.note(Note::Lost, option, NO_EXPRESSION),
        }
    }

    let name = name_attribute(new);
    let uid = new.text("source.users.attributes.uid");
    let uid = uid.unwrap_or("uidNumber").to_owned();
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
            Mapping::Text(text) => ("override", text),
        };
        let template = match field {
            "home" => home_template(text, &name, &uid),
            _ => Some(text.to_owned()),
        };
        match template.filter(|template| !template.contains(['$', '\\'])) {
            Some(template) => new.set(&format!("accounts.{kind}_{field}"), template),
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

/// The attribute that holds a user's name.
pub(crate) fn name_attribute(new: &NewConfig) -> String {
    let attribute = new.text("source.users.attributes.name");
    attribute.unwrap_or("uid").to_owned()
}

/// Turns `$attribute` and `${attribute}` into `%u` and `%U`, where they are the user's name and
/// uid.
fn home_template(text: &str, name: &str, uid: &str) -> Option<String> {
    let text = text.replace('%', "%%");
    let mut pieces = text.split('$');
    let mut template = pieces.next()?.to_owned();
    for piece in pieces {
        let (attribute, rest) = match piece.strip_prefix('{') {
            Some(opened) => opened.split_once('}')?,
            None => piece.split_at(piece.find(ends_a_name).unwrap_or(piece.len())),
        };
        let codes = [(name, "%u"), (uid, "%U"), (&format!("{name}:0:1"), "%l")];
        let is_attribute = |(known, _): &(&str, &str)| known.eq_ignore_ascii_case(attribute);
        let (_, code) = codes.into_iter().find(is_attribute)?;
        template.extend([code, rest]);
    }
    Some(template)
}
