//! Seeds, and images that have not been booted.

use nsswarm_lab::*;

use crate::common::*;

fn image_config() -> String {
    let keys = "public_key_files = [\"/etc/nsswarm/fleet.key.pub\"]";
    format!(
        "[source]\nkind = \"bundle\"\nurls = [\"file:///srv/absent/\"]\n{keys}\n\
         [seed]\ndirectory = \"/etc/nsswarm/seed\"\n{keys}\n[metrics]\nlisten = \"off\"\n"
    )
}

#[test]
fn an_image_with_a_seed_is_inspected_unbooted_and_answers_at_its_first_boot() {
    sandbox::test(|| {
        let site = Site::generate(40);
        let head = start_head(&site);
        write("/srv/image/etc/nsswarm/config.toml", image_config());
        write(
            "/srv/image/etc/nsswitch.conf",
            "passwd: files\ngroup: files\n",
        );
        sh(&format!("cp {KEY}.pub /srv/image/etc/nsswarm/"));
        let inspect = ["check", "--root", "/srv/image"];
        assert_fails(&head.host, &inspect, "manifest is missing");

        run(
            &head.host,
            &["seed", "--out", "/srv/image/etc/nsswarm/seed"],
        );
        let again = run(
            &head.host,
            &["seed", "--out", "/srv/image/etc/nsswarm/seed"],
        );
        assert!(again.starts_with("Nothing to change"), "{again}");
        assert_fails(
            &head.host,
            &["seed", "--out", "/srv/www/"],
            "another folder",
        );
        assert_fails(&head.host, &inspect, "fleet.key.secret is missing");
        sh(&format!("cp -p {KEY}.secret /srv/image/etc/nsswarm/"));
        let report = run(&head.host, &inspect);
        for words in ["40 users", "serves the seed", "does not use nsswarm"] {
            assert!(report.contains(words), "{report}");
        }

        let host = Host::node("node");
        host.nsswitch("files warm");
        host.sh("mkdir -p /etc/nsswarm; cp -r /srv/image/etc/nsswarm/. /etc/nsswarm/");
        let node = Daemon::start_on(&host, &image_config());
        until_served(&node, &site.users[7]);
        assert_fails(&host, &["seed", "--out", "/srv/copy"], "on the head");

        host.sh("truncate -s 20 /etc/nsswarm/seed/*.zst");
        assert_fails(&host, &["check"], "cut short");
    });
}
