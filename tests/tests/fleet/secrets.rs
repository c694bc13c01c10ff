//! What a bundle carries, and what it never does.

use std::fs;

use nsswarm_lab::{Daemon, sandbox, write};

use crate::common::*;

#[test]
fn a_bundle_carries_expiry_and_netgroups_and_never_a_hash() {
    sandbox::test(|| {
        keygen(KEY);
        write(
            "/srv/accounts/passwd",
            "ana:x:5001:800::/:/bin/sh\nbob:$6$SECRET:5002:800::/:/bin/sh\ncy:$6$SECRET\n",
        );
        write("/srv/accounts/group", "eng:$6$SECRET:800:ana\n");
        write(
            "/srv/accounts/shadow",
            "ana:$6$SECRET:19000:0:99999:7::19500:\n",
        );
        write("/srv/accounts/netgroup", "staff (,ana,)\n");
        let source = format!(
            "[source]\nkind = \"files\"\ndirectory = \"{ACCOUNTS}\"\n[accounts]\nshadow = true\n"
        );
        let head = Daemon::start(&head_config(&source, KEY, IDLE));
        until_published(&head);
        head.host
            .nsswitch_lines(&[("passwd", "warm"), ("shadow", "warm")]);
        assert_eq!(
            head.host.getent("shadow", "ana").unwrap(),
            "ana:$6$SECRET:19000:0:99999:7::19500:"
        );

        let node = start_node("n1", &node_config(&[FOLDER_URL], IDLE));
        node.host
            .nsswitch_lines(&[("passwd", "warm"), ("shadow", "warm"), ("netgroup", "warm")]);
        assert_eq!(
            node.host.getent("shadow", "ana").unwrap(),
            "ana:*:19000:0:99999:7::19500:"
        );
        assert!(
            node.host
                .getent("netgroup", "staff")
                .unwrap()
                .ends_with("( ,ana,)")
        );

        let manifest = manifest();
        let mut unpacked = Vec::new();
        for file in &manifest.payloads {
            let stored = fs::read(format!("{FOLDER}/{}", file.file_name())).unwrap();
            let content = manifest.cipher.open(stored).unwrap();
            unpacked.extend_from_slice(file.unpack(&content).unwrap().base().bytes());
        }
        let holds = |text: &str| {
            unpacked
                .windows(text.len())
                .any(|bytes| bytes == text.as_bytes())
        };
        assert!(holds("bob") && !holds("SECRET"));
        assert_eq!(fs::read_dir(FOLDER).unwrap().count(), 3);
    });
}
