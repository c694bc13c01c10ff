use std::fs;

use super::*;
use crate::source::entries::Body;

fn parse(passwd: &str, group: &str, netgroup: &str) -> Fetched {
    let texts = parse::Texts { passwd: passwd.into(), group: group.into(), netgroup: netgroup.into(), shadow: None };
    texts.entries().unwrap()
}

fn ranks(fetched: &Fetched) -> Vec<(String, u32)> {
    fetched.entries.iter().map(|entry| (crate::text::printable(entry.key), entry.rank)).collect()
}

fn settled(marker: &str) -> String {
    marker.split(" first-seen").next().unwrap().to_owned()
}

fn source(folder: &Path) -> Files {
    Files { label: String::new(), folder: Folder::new(folder), shadow: true }
}

#[test]
fn untidy_files_give_the_entries_of_tidy_ones() {
    let tidy = parse("ana:x:1:1::/h:/s\nbob:x:2:1:B::\n", "eng:x:8:bob,ana\nops:x:9:\n", "all (a,,) (b,,) more\n");
    let untidy = parse(
        "\u{feff}# people\r\n\r\n  ana:x:1:1::/h:/s \r\nbob:x: 2:1:B::",
        "\u{feff}eng:x:8:bob, \r\n\n#\nops:x:9\r\neng:x:8: ,ana,",
        "# hosts\r\nall\t(a,,) \\\r\n  (b,,)\\\n more",
    );
    assert_eq!(untidy.entries.iter().collect::<Vec<_>>(), tidy.entries.iter().collect::<Vec<_>>());
    assert_eq!(tidy.entries.iter().count(), 5);
}

#[test]
fn the_first_line_wins_a_shared_name_or_id() {
    let fetched = parse("zoe:x:1:1:::\nana:x:01:1:::\nbob:x:2:1:::\nana:x:3:1:::\n", "b:x:8:\na:x:8:\n", "");
    let expected = [
        ("passwd: zoe", 0),
        ("passwd: ana", 1),
        ("passwd: bob", 0),
        ("passwd: ana: repeat 2", 2),
        ("group: b", 0),
        ("group: a", 1),
    ];
    assert_eq!(ranks(&fetched), expected.map(|(key, rank)| (key.to_owned(), rank)));
}

#[test]
fn bad_lines_are_reported_by_number_and_never_quoted() {
    let fetched = parse("ana:x:1:1:::\n\n$6$secret:1:1:::\n+bob:$6$secret:::::\n", "eng:$6$secret\n", "");
    let unusable = fetched.entries.iter().filter(|entry| matches!(entry.body, Body::Unusable(_)));
    let origins: Vec<_> = unusable.map(|entry| crate::text::printable(entry.origin)).collect();
    assert_eq!(origins, ["passwd line 3", "passwd line 4", "group line 1"]);
    assert!(fetched.entries.iter_packed().all(|(_, bytes)| !bytes.contains(&b'$')));
}

#[tokio::test]
async fn a_check_reads_the_files_only_after_a_change() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("passwd"), "ana:x:1:1:::\n").unwrap();
    fs::write(folder.path().join("group"), "").unwrap();
    let (files, mut held) = (source(folder.path()), Held::default());
    let Update::All(fetched) = files.check(&held).await.unwrap() else { panic!("no first fetch") };
    held.marker = settled(&fetched.marker.unwrap());
    assert!(matches!(files.check(&held).await.unwrap(), Update::None));
    fs::write(folder.path().join("shadow"), "ana:$6$a:1::::::\n").unwrap();
    let Update::All(fetched) = files.check(&held).await.unwrap() else { panic!("the new file went unnoticed") };
    assert_eq!(fetched.hashes[&b"passwd: ana"[..]], b"$6$a");
}

#[tokio::test]
async fn a_file_that_changed_during_the_read_is_read_again() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("passwd"), "ana:x:1:1:::\n").unwrap();
    fs::write(folder.path().join("group"), "").unwrap();
    let (files, held) = (source(folder.path()), Held::default());
    let before = files.stamps().await.unwrap();
    fs::write(folder.path().join("group"), "eng:x:8:ana\n").unwrap();
    let Update::All(fetched) = files.read(before, &held).await.unwrap() else { panic!("no entries") };
    assert_eq!(settled(&fetched.marker.unwrap()), settled(&files.stamps().await.unwrap().marker("")));
    assert_eq!(fetched.entries.iter().count(), 2);
}

#[tokio::test]
async fn a_missing_group_file_fails_the_fetch() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("passwd"), "ana:x:1:1:::\n").unwrap();
    let failure = source(folder.path()).fetch(&Held::default(), false).await.err().unwrap();
    assert!(failure.message.starts_with("group is missing"), "{failure}");
}
