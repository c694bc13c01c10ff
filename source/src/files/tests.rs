use nsswarm_core::entries::Body;
use nsswarm_core::text::printable;
use tempfile::TempDir;

use super::*;

/// The entries of passwd, group, netgroup and shadow, as far as their texts are given.
fn parse(texts: &[&str]) -> Fetched {
    let names = ["passwd", "group", "netgroup", "shadow"].map(String::from);
    let keeps_hashes = texts.len() == names.len();
    let texts = texts.iter().map(|&text| text.into());
    parse::entries(&names.into_iter().zip(texts).collect(), keeps_hashes).unwrap()
}

fn keys(fetched: &Fetched) -> Vec<String> {
    Vec::from_iter(fetched.entries.iter().map(|entry| printable(entry.key)))
}

fn shows_a_hash(fetched: &Fetched) -> bool {
    let mut entries = fetched.entries.packed();
    entries.any(|entry| entry.substance().contains(&b'$'))
}

fn settled(sync_cookie: &str) -> String {
    sync_cookie.split(" first-seen").next().unwrap().to_owned()
}

/// A folder with one user and no group, and its source.
fn source() -> (TempDir, Files) {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("passwd"), "ana:x:1:1:::\n").unwrap();
    fs::write(folder.path().join("group"), "").unwrap();
    let mut files = Files {
        label: String::new(),
        folder: Folder::new(folder.path()),
        wanted: Wanted::default(),
    };
    files.wanted.shadow = true;
    (folder, files)
}

#[test]
fn untidy_files_give_the_entries_of_tidy_ones() {
    let tidy = parse(&[
        "ana:x:1:1::/h:/s\nbob:x:2:1:B::\n",
        "eng:x:8:bob,ana\nops:x:9:\n",
        "all (a,,) (b,,) more\n",
    ]);
    let untidy = parse(&[
        "\u{feff}# people\r\n\r\n  ana:x:1:1::/h:/s \r\n\u{feff}bob:x: 2:1:B::",
        "\u{feff}eng:x:8:bob, \r\n\n#\nops:x:9\r\neng:x:8: ,ana,",
        "# hosts\r\nall\t(a,,) \\\r\n  (b,,)\\\n more",
    ]);
    let expected = Vec::from_iter(tidy.entries.iter());
    assert_eq!(Vec::from_iter(untidy.entries.iter()), expected);
    assert_eq!(expected.len(), 5);
}

#[test]
fn the_first_line_wins_a_shared_name_or_id() {
    let passwd = "zoe:x:1:1:::\nana:x:01:1:::\nbob:x:2:1:::\nana:x:3:1:::\n";
    let fetched = parse(&[passwd, "b:x:8:\na:x:8:\n"]);
    let users = "passwd: zoe, passwd: ana, passwd: bob, passwd: ana: repeat 2";
    let expected = format!("{users}, group: b, group: a");
    assert_eq!(keys(&fetched).join(", "), expected);
    let ranks = Vec::from_iter(fetched.entries.iter().map(|entry| entry.rank));
    assert_eq!(ranks, [0, 1, 0, 2, 0, 1]);
}

#[test]
fn bad_lines_are_reported_by_number_and_never_quoted() {
    let passwd = "ana:x:1:1:::\n\n$6$secret:1:1:::\n+bob:$6$secret:::::\n";
    let fetched = parse(&[passwd, "eng:$6$secret\n"]);
    let entries = fetched.entries.iter();
    let unusable = entries.filter(|entry| matches!(entry.body, Body::Unusable(_)));
    let origins = Vec::from_iter(unusable.map(|entry| printable(entry.origin)));
    assert_eq!(origins, ["passwd line 3", "passwd line 4", "group line 1"]);
    assert!(!shows_a_hash(&fetched));
}

#[test]
fn a_short_line_at_the_very_end_counts_as_cut_off() {
    let whole = parse(&["ana:x:1:80\nbob:x:2:80\n"]);
    assert_eq!(keys(&whole), ["passwd: ana", "passwd: bob"]);
    let cut = parse(&["ana:x:1:80\nbob:x:2:8"]);
    assert_eq!(keys(&cut), ["passwd: ana", "passwd line 2"]);
}

#[test]
fn the_shadow_line_holds_the_hash_unless_either_line_may_lock_the_account() {
    let passwd = "own:$6$o:1:1:::\nshadowed:*:2:1:::\nlocked:!:3:1:::\ndamaged:$6$d:4:1:::\n";
    let shadow = "shadowed:$6$s:1::::::\nlocked:$6$l:1::::::\ndamaged:$6$d:soon\n";
    assert!(parse(&[passwd]).hashes.is_empty());
    let fetched = parse(&[passwd, "", "", shadow]);
    let hashes = Vec::from_iter(fetched.hashes.values().map(printable));
    assert_eq!(hashes, ["!", "$6$o", "$6$s"]);
    let users = fetched.entries.packed().filter_map(|entry| entry.user());
    let disabled = users.filter(|user| user.login.disabled);
    assert_eq!(Vec::from_iter(disabled.map(|user| user.name)), [b"damaged"]);
    assert!(!shows_a_hash(&fetched));
}

#[tokio::test]
async fn an_incremental_sync_reads_the_files_only_after_a_change() {
    let (folder, files) = source();
    let mut known = Known::default();
    let Update::Full(fetched) = files.incremental_sync(&known).await.unwrap() else {
        panic!("no first fetch")
    };
    known.sync_cookie = settled(&fetched.sync_cookie.unwrap());
    let unchanged = files.incremental_sync(&known).await.unwrap();
    assert!(matches!(unchanged, Update::None));
    fs::write(folder.path().join("shadow"), "ana:$6$a:1::::::\n").unwrap();
    let Update::Full(fetched) = files.incremental_sync(&known).await.unwrap() else {
        panic!("the new file went unnoticed")
    };
    assert_eq!(fetched.hashes[&b"passwd: ana"[..]], b"$6$a");
}

#[tokio::test]
async fn a_file_that_changed_during_the_read_is_read_again() {
    let (folder, files) = source();
    let before = files.timestamps().await.unwrap();
    fs::write(folder.path().join("group"), "eng:x:8:ana\n").unwrap();
    let fetched = files.read(before, &Known::default()).await.unwrap();
    let after = files.timestamps().await.unwrap().sync_cookie("");
    assert_eq!(settled(&fetched.sync_cookie.unwrap()), settled(&after));
    assert_eq!(fetched.entries.iter().count(), 2);
}

#[tokio::test]
async fn a_missing_group_file_fails_the_sync() {
    let (folder, files) = source();
    fs::remove_file(folder.path().join("group")).unwrap();
    let result = files.full_sync(&Known::default(), false).await;
    let failure = result.err().unwrap();
    assert!(failure.message.starts_with("group is missing"), "{failure}");
}
