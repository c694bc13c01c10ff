//! What docs/install.md tells a new user to do, from the install to the removal.

use nsswarm_lab::{Site, Slapd, peers, until};

use crate::debian::{self, NSSWITCH};
use crate::monitoring::{Prometheus, dashboard_queries};

#[test]
fn a_node_moves_from_nslcd_is_watched_and_moves_back() {
    debian::test(|debian| {
        let site = Site::generate(200);
        let mut slapd = Slapd::start(&site.ldif());
        debian.write("/etc/nslcd.conf", peers::nslcd_config(&slapd.uri()));
        debian.sh(
            r"sed -Ei 's/^(passwd|group):.*/& ldap/' /etc/nsswitch.conf; systemctl restart nslcd",
        );
        let (before, identity) = (debian.read(NSSWITCH), debian.sh("id u000007"));

        debian.sh("dpkg --install /root/nsswarm.deb");
        assert_eq!(
            debian.read(NSSWITCH),
            before,
            "installing changes no lookup"
        );
        assert_eq!(debian.property("nsswarm", "ActiveState"), "inactive");

        debian.sh("nsswarm init");
        debian.sh(r#"printf '\n[refresh]\ninterval = "500ms"\nstale_after = "8s"\n' >>/etc/nsswarm/config.toml"#);
        debian.sh(
            "systemctl start nsswarm; nsswarm wait; nsswarm verify --against ldap; nsswarm enable",
        );
        debian.sh("systemctl stop nslcd");
        let sorted = |identity: &str| {
            let mut words: Vec<_> = identity.split([' ', ',', '=']).map(String::from).collect();
            words.sort();
            words
        };
        assert_eq!(sorted(&debian.sh("id u000007")), sorted(&identity));
        assert_eq!(debian.sh("su - u000007 -c 'id -un'"), "u000007");
        debian.sh("nsswarm doctor");

        let prometheus = Prometheus::start(&debian.read("/usr/share/nsswarm/alerts.yml").unwrap());
        let queries = dashboard_queries(&debian.read("/usr/share/nsswarm/dashboard.json").unwrap());
        assert!(queries.len() > 10);
        for query in queries {
            until(&format!("{query} returns data"), || {
                debian.attempt("id no-such-user");
                prometheus.has_data(&query)
            });
        }
        until("no alert fires on a healthy node", || {
            prometheus.firing().is_empty()
        });
        slapd.kill();
        until("the stale-data alert fires", || {
            prometheus
                .firing()
                .iter()
                .any(|name| name == "NsswarmDataStale")
        });
        assert_eq!(debian.sh("getent passwd u000007"), site.users[7].line());
        slapd.restart();
        debian.sh("nsswarm refresh");
        until("the alerts end", || prometheus.firing().is_empty());

        debian.sh("nsswarm disable");
        assert_eq!(debian.read(NSSWITCH), before);
        debian.sh("nsswarm enable");
        assert_ne!(debian.read(NSSWITCH), before);
        debian.sh("dpkg --remove nsswarm");
        assert_eq!(debian.read(NSSWITCH), before);
        assert!(!debian.attempt("pgrep --exact nsswarm").succeeded());
        debian.sh("systemctl start nslcd");
        assert_eq!(debian.sh("id u000007"), identity);

        debian.sh("dpkg --install /root/nsswarm.deb");
        assert_eq!(debian.property("nsswarm", "UnitFileState"), "enabled");
        debian.sh("dpkg --purge nsswarm");
        assert_eq!(
            debian.sh("find /etc /run /usr /var -name '*nsswarm*' -o -name '*_warm.so*'"),
            ""
        );
    });
}

#[test]
fn the_package_takes_over_from_a_trial_run_by_root() {
    debian::test(|debian| {
        let mut slapd = Slapd::start(&Site::generate(20).ldif());
        debian.write("/etc/nsswarm/config.toml", slapd.source());
        debian.sh(
            "dpkg-deb --extract /root/nsswarm.deb /opt; PATH=/opt/usr/sbin:$PATH
            nsswarm run 2>/dev/null & nsswarm wait; nsswarm refresh; kill $!; wait",
        );
        slapd.kill();
        debian.serve(&slapd.source());
        debian.sh("id u000007");
    });
}
