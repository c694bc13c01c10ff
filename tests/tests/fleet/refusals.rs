//! A bad bundle is refused with the cause, and the last good data stays.

use std::fs;
use std::time::Duration;

use nsswarm::bundle::manifest::Manifest;
use nsswarm_lab::nginx::Nginx;
use nsswarm_lab::{sandbox, write};

use crate::common::*;

fn every_bad_bundle_is_refused(url: &str) {
    const OTHER_KEY: &str = "/srv/keys/other.key";
    keygen(OTHER_KEY);
    let mut head = Head::start(IDLE);
    let node = start_node("n1", &node_config(&[url], IDLE));
    let (held, held_number) = (snapshot(&node), manifest().revision.number);
    let ana = head.add_user("ana");
    head.daemon.kill();

    let (good, text) = (manifest(), fs::read_to_string(MANIFEST).unwrap());
    // Without its patch, the node needs the whole file.
    fs::remove_file(format!(
        "{FOLDER}/{}",
        good.payloads[0].patch_name().unwrap()
    ))
    .unwrap();
    let (path, file) = (payload_file(&good), fs::read(payload_file(&good)).unwrap());
    let signed = |edit: &dyn Fn(&mut Manifest)| {
        let mut manifest = good.clone();
        edit(&mut manifest);
        write_manifest(&manifest, KEY);
    };
    let cases: [(&str, &dyn Fn()); 13] = [
        ("signature matches no trusted key", &|| {
            write_manifest(&good, OTHER_KEY)
        }),
        ("signature matches no trusted key", &|| {
            write(MANIFEST, text.replace("encrypted ", "encrypted A"))
        }),
        ("manifest is cut short", &|| {
            write(MANIFEST, &text[..text.len() - 20])
        }),
        ("manifest is none", &|| {
            write(MANIFEST, "<html>".repeat(100_000))
        }),
        ("matches no trusted key", &|| {
            write(MANIFEST, text.replace("manifest 2", "manifest 1"))
        }),
        ("format versions [99]", &|| {
            signed(&|manifest| manifest.payloads[0].format = 99)
        }),
        ("older than the one held", &|| {
            signed(&|manifest| manifest.revision.number = held_number - 1)
        }),
        ("over the size limit", &|| {
            signed(&|manifest| manifest.payloads[0].size = 1 << 40)
        }),
        (".zst is cut short", &|| {
            write(&path, &file[..file.len() / 2])
        }),
        (".zst was altered", &|| {
            write(&path, [&file[1..], b"x"].concat())
        }),
        (".zst was altered", &|| write(&path, file.repeat(1000))),
        (".zst", &|| fs::remove_file(&path).unwrap()),
        ("within its signed size", &|| {
            signed(&|manifest| manifest.payloads[0].size /= 2)
        }),
    ];
    let restore = || {
        write(MANIFEST, &text);
        write(&path, &file);
    };
    for (cause, damage) in cases {
        damage();
        assert_refused(&node, cause);
        assert!(snapshot(&node) == held, "{cause}");
        restore();
    }
    node.refresh();
    assert_eq!((node.host.getent("passwd", "ana"), node.health()), (ana, 0));
}

#[test]
fn a_bad_bundle_from_a_web_server_is_refused() {
    sandbox::test(|| {
        let nginx = Nginx::start(8080, FOLDER);
        every_bad_bundle_is_refused(&nginx.url());
    });
}

#[test]
fn a_bad_bundle_from_a_folder_is_refused() {
    sandbox::test(|| every_bad_bundle_is_refused(FOLDER_URL));
}

#[test]
fn force_takes_a_node_back_to_a_head_of_another_line_whose_clock_is_behind() {
    sandbox::test(|| {
        let mut head = Head::start(IDLE);
        let text = fs::read(MANIFEST).unwrap();
        let mut ahead = manifest();
        ahead.revision.line.0 ^= 1;
        ahead.revision.checked.wall += Duration::from_hours(24);
        head.daemon.kill();
        write_manifest(&ahead, KEY);
        let mut node = start_node("n1", &node_config(&[FOLDER_URL], IDLE));

        write(MANIFEST, text);
        head.daemon.restart();
        let ana = head.add_user("ana");
        assert_refused(&node, "refresh --force");
        node.power_off();
        node.restart();
        assert_refused(&node, "older than the one held");

        assert!(node.nsswarm(&["refresh", "--force"]).succeeded());
        assert_eq!(node.host.getent("passwd", "ana"), ana);
        let bob = head.add_user("bob");
        node.refresh();
        assert_eq!(node.host.getent("passwd", "bob"), bob);
    });
}

#[test]
fn a_killed_node_still_refuses_a_manifest_older_than_its_last() {
    sandbox::test(|| {
        let mut head = Head::start(IDLE);
        let mut node = start_node("n1", &node_config(&[FOLDER_URL], IDLE));
        let older = manifest();
        let ana = head.add_user("ana");
        head.daemon.kill();
        node.refresh();

        node.kill();
        write_manifest(&older, KEY);
        node.restart();
        assert_refused(&node, "older than the one held");
        assert_eq!(node.host.getent("passwd", "ana"), ana);
    });
}
