//! Version 1 of the manifest.

/// The lines of version 2 that say what the signed `body` of version 1 does.
///
/// Its bundle belongs to no line, so its time is its number. Its patches are left out, since they
/// are not deltas, and a node takes the whole files.
pub(crate) fn upgrade_manifest(body: &str) -> String {
    /// A file's format, id, size, hash and packed size.
    const FILE_WORDS: usize = 5;
    let mut upgraded = String::new();
    for line in body.lines() {
        let words = Vec::from_iter(line.split(' '));
        let file = |words: &[&str]| words[..words.len().min(FILE_WORDS)].join(" ");
        upgraded += &match words[..] {
            ["checked", time, ..] => format!("line 0 {time}\nchecked {time} {time}\n"),
            ["payload", ..] => format!("payload {}\n", file(&words[1..])),
            ["annex", name, ..] => format!("sidecar {name} {}\n", file(&words[2..])),
            ["bell", ..] => "long-poll\n".to_owned(),
            ["pinned", id, ..] => format!("pinned {id}\n"),
            _ => continue,
        };
    }
    upgraded
}
