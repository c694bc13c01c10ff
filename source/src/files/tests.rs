use nsswarm_core::entries::Body;

use super::*;

fn parse(passwd: &str, group: &str, netgroup: &str) -> Fetched {
    let texts = Texts {
        passwd: passwd.into(),
        group: group.into(),
        netgroup: netgroup.into(),
        ..Texts::default()
    };
    texts.entries().unwrap()
}

fn ranks(fetched: &Fetched) -> Vec<(String, u32)> {
    fetched
        .entries
        .iter()
        .map(|entry| (nsswarm_core::text::printable(entry.key), entry.rank))
        .collect()
}

fn settled(sync_cookie: &str) -> String {
    sync_cookie.split(" first-seen").next().unwrap().to_owned()
}

fn source(folder: &Path) -> Files {
    Files {
        label: String::new(),
        folder: Folder::new(folder),
        options: Options {
            shadow: true,
            automount: false,
        },
    }
}

#[test]
fn untidy_files_give_the_entries_of_tidy_ones() {
    let tidy = parse(
        "ana:x:1:1::/h:/s\nbob:x:2:1:B::\n",
        "eng:x:8:bob,ana\nops:x:9:\n",
        "all (a,,) (b,,) more\n",
    );
    let untidy = parse(
        "\u{feff}# people\r\n\r\n  ana:x:1:1::/h:/s \r\nbob:x: 2:1:B::",
        "\u{feff}eng:x:8:bob, \r\n\n#\nops:x:9\r\neng:x:8: ,ana,",
        "# hosts\r\nall\t(a,,) \\\r\n  (b,,)\\\n more",
    );
    assert_eq!(
        untidy.entries.iter().collect::<Vec<_>>(),
        tidy.entries.iter().collect::<Vec<_>>()
    );
    assert_eq!(tidy.entries.iter().count(), 5);
}

#[test]
fn the_first_line_wins_a_shared_name_or_id() {
    let fetched = parse(
        "zoe:x:1:1:::\nana:x:01:1:::\nbob:x:2:1:::\nana:x:3:1:::\n",
        "b:x:8:\na:x:8:\n",
        "",
    );
    let expected = [
        ("passwd: zoe", 0),
        ("passwd: ana", 1),
        ("passwd: bob", 0),
        ("passwd: ana: repeat 2", 2),
        ("group: b", 0),
        ("group: a", 1),
    ];
    assert_eq!(
        ranks(&fetched),
        expected.map(|(key, rank)| (key.to_owned(), rank))
    );
}

#[test]
fn bad_lines_are_reported_by_number_and_never_quoted() {
    let fetched = parse(
        "ana:x:1:1:::\n\n$6$secret:1:1:::\n+bob:$6$secret:::::\n",
        "eng:$6$secret\n",
        "",
    );
    let unusable = fetched
        .entries
        .iter()
        .filter(|entry| matches!(entry.body, Body::Unusable(_)));
    let origins: Vec<_> = unusable
        .map(|entry| nsswarm_core::text::printable(entry.origin))
        .collect();
    assert_eq!(origins, ["passwd line 3", "passwd line 4", "group line 1"]);
    assert!(
        fetched
            .entries
            .packed()
            .all(|entry| !entry.substance().contains(&b'$'))
    );
}

#[test]
fn a_short_line_at_the_very_end_counts_as_cut_off() {
    let names = |passwd| {
        Vec::from_iter(
            ranks(&parse(passwd, "", ""))
                .into_iter()
                .map(|(key, _)| key),
        )
    };
    assert_eq!(
        names("ana:x:1:80\nbob:x:2:80\n"),
        ["passwd: ana", "passwd: bob"]
    );
    assert_eq!(
        names("ana:x:1:80\nbob:x:2:8"),
        ["passwd: ana", "passwd line 2"]
    );
}

#[test]
fn the_shadow_line_holds_the_hash_unless_either_line_may_lock_the_account() {
    let texts = |shadow: Option<&str>| Texts {
        passwd: b"own:$6$o:1:1:::\nshadowed:*:2:1:::\nlocked:!:3:1:::\ndamaged:$6$d:4:1:::\n"
            .into(),
        shadow: shadow.map(Vec::from),
        ..Texts::default()
    };
    assert!(texts(None).entries().unwrap().hashes.is_empty());
    let fetched = texts(Some(
        "shadowed:$6$s:1::::::\nlocked:$6$l:1::::::\ndamaged:$6$d:soon\n",
    ))
    .entries()
    .unwrap();
    let hashes: Vec<_> = fetched
        .hashes
        .values()
        .map(nsswarm_core::text::printable)
        .collect();
    assert_eq!(hashes, ["!", "$6$o", "$6$s"]);
    let users = fetched.entries.packed().filter_map(|entry| entry.user());
    let disabled: Vec<_> = users
        .filter(|user| user.login.disabled)
        .map(|user| user.name)
        .collect();
    assert_eq!(disabled, [b"damaged"]);
    assert!(
        fetched
            .entries
            .packed()
            .all(|entry| !entry.substance().contains(&b'$'))
    );
}

#[tokio::test]
async fn an_incremental_sync_reads_the_files_only_after_a_change() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("passwd"), "ana:x:1:1:::\n").unwrap();
    fs::write(folder.path().join("group"), "").unwrap();
    let (files, mut known) = (source(folder.path()), Known::default());
    let Update::All(fetched) = files.incremental_sync(&known).await.unwrap() else {
        panic!("no first fetch")
    };
    known.sync_cookie = settled(&fetched.sync_cookie.unwrap());
    assert!(matches!(
        files.incremental_sync(&known).await.unwrap(),
        Update::None
    ));
    fs::write(folder.path().join("shadow"), "ana:$6$a:1::::::\n").unwrap();
    let Update::All(fetched) = files.incremental_sync(&known).await.unwrap() else {
        panic!("the new file went unnoticed")
    };
    assert_eq!(fetched.hashes[&b"passwd: ana"[..]], b"$6$a");
}

#[tokio::test]
async fn a_file_that_changed_during_the_read_is_read_again() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("passwd"), "ana:x:1:1:::\n").unwrap();
    fs::write(folder.path().join("group"), "").unwrap();
    let (files, known) = (source(folder.path()), Known::default());
    let before = files.timestamps().await.unwrap();
    fs::write(folder.path().join("group"), "eng:x:8:ana\n").unwrap();
    let fetched = files.read(before, &known).await.unwrap();
    assert_eq!(
        settled(&fetched.sync_cookie.unwrap()),
        settled(&files.timestamps().await.unwrap().sync_cookie(""))
    );
    assert_eq!(fetched.entries.iter().count(), 2);
}

#[tokio::test]
async fn a_missing_group_file_fails_the_sync() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("passwd"), "ana:x:1:1:::\n").unwrap();
    let failure = source(folder.path())
        .full_sync(&Known::default(), false)
        .await
        .err()
        .unwrap();
    assert!(failure.message.starts_with("group is missing"), "{failure}");
}
