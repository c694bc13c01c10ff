//! The file that `init` makes of what `sss_override` holds.

use std::path::Path;

use nsswarm_lab::*;

use crate::common::*;

#[test]
fn init_carries_overrides_over_or_says_that_it_cannot() {
    sandbox::test(|| {
        let site = Site {
            users: vec![User::new("tove", 6001, 5000)],
            groups: vec![Group::new("staff", 5000, &["tove"])],
        };
        let slapd = Slapd::start(&site.ldif());
        nsswitch("files sss");
        let config = peers::sssd_config(&slapd.uri()) + "ldap_id_use_start_tls = false\n";
        let mut sssd = peers::sssd(&config);
        assert!(!nsswarm("init --dry-run", 0).contains("override"));
        sh(
            "sss_override user-add tove --uid 9001 --gecos 'T: \"x\"' --certificate QUJD
            sss_override group-add staff --name crew",
        );
        sssd.terminate();

        assert_has(&nsswarm("init --dry-run", 0), "#   uid = 9001");
        assert!(!Path::new("/etc/nsswarm").exists());
        assert_has(
            &nsswarm("init", 0),
            "the certificate of tove is not carried over",
        );
        assert_has(&nsswarm("init", 0), "Nothing to change");
        let imported = read(OVERRIDES);
        write(OVERRIDES, "# Edited.\n");
        assert_has(
            &nsswarm("init", 1),
            "sss-overrides.toml exists; give --force",
        );
        nsswarm("init --force", 0);
        assert_eq!(read(OVERRIDES), imported);
        assert_eq!(read(&format!("{OVERRIDES}.old")), "# Edited.\n");

        let _daemon = Daemon::serve_on(&Host::local(), &read(daemon::CONFIG));
        let tove = "tove:*:9001:5000:T  \"x\":/home/tove:/bin/bash";
        assert_eq!(getent("passwd", "tove").unwrap(), tove);
        assert_eq!(getent("group", 5000).unwrap(), "crew:*:5000:tove");

        sh("rm $(readlink -f $(command -v sss_override))");
        let said = nsswarm("init --dry-run", 1);
        assert_has(&said, "sssd's cache holds overrides, which would be lost");
    });
}
