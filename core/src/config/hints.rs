//! What was likely meant by a key that is unknown. An `example` is a document with every key.

use serde_json::Value;

/// In an example, the key that stands for any name, as in `[users.NAME]`.
pub(super) const ANY_NAME: &str = "NAME";
/// The Jaro-Winkler similarity from which one key passes for a misspelling of another.
const LEAST_LIKENESS: f64 = 0.8;

/// What an example has at this path.
pub(super) fn at<'e>(example: &'e Value, path: &[impl AsRef<str>]) -> &'e Value {
    let within = |table: &'e Value, key: &str| table.get(ANY_NAME).unwrap_or(&table[key]);
    path.iter()
        .fold(example, |table, key| within(table, key.as_ref()))
}

/// The fault and its cure, for a `key` that the table at `path` does not take.
pub(super) fn unknown_key(key: &str, path: &[String], example: &Value) -> String {
    let is_of_account = path
        .first()
        .is_some_and(|it| example[it].get(ANY_NAME).is_some());
    if is_of_account && key == "groups" {
        return "`groups` is no key of an account; list a user in `members` under [groups.NAME], \
                and a group in `member_groups`"
            .into();
    }
    let mut homes = tables_with(key, example);
    // The search for what [sudo] turns on is set under [source.sudo].
    let namesake = format!("source.{}", path.join("."));
    if homes.contains(&namesake) {
        homes = vec![namesake];
    }
    if !homes.is_empty() {
        let homes = homes.join("] or [");
        return format!("`{key}` belongs under [{homes}]; move it there");
    }
    let table = at(example, path).as_object();
    let known = Vec::from_iter(
        table
            .into_iter()
            .flat_map(|it| it.keys())
            .map(String::as_str),
    );
    let likeness = |known: &str| strsim::jaro_winkler(&key.to_ascii_lowercase(), known);
    let cure = match known
        .iter()
        .max_by(|a, b| likeness(a).total_cmp(&likeness(b)))
    {
        Some(nearest) if likeness(nearest) >= LEAST_LIKENESS => {
            format!("the nearest known one is `{nearest}`")
        }
        Some(_) => format!("the known ones here are {}", known.join(", ")),
        None => "remove it".into(),
    };
    format!("unknown key `{key}`; {cure}")
}

/// The dotted names of the tables within `example` that take `key`.
fn tables_with(key: &str, example: &Value) -> Vec<String> {
    let mut tables = Vec::new();
    for (name, table) in example.as_object().into_iter().flatten() {
        if table.get(key).is_some() {
            tables.push(name.clone());
        }
        for inner in tables_with(key, table) {
            tables.push(format!("{name}.{inner}"));
        }
    }
    tables
}

/// A message of the parser, with Rust's name for a type of number put into words.
pub(super) fn in_plain_words(message: &str) -> String {
    let range = match message.rsplit_once("expected ") {
        Some((_, "u8")) => "from 0 to 255",
        Some((_, "u16")) => "from 0 to 65535",
        Some((_, "u32")) => "from 0 to 4294967295",
        Some((_, "u64" | "usize")) => "from 0 up",
        _ => return message.into(),
    };
    format!("must be a whole number {range}, without quotes")
}
