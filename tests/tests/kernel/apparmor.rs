//! AppArmor, with profiles that know nothing of nsswarm and were loaded before the package came.

use crate::machine::{self, PACKAGE};
use crate::node::{self, ANA, assert_logins};

/// Debian confines no program that looks users up, so these profiles confine sshd and two copies of
/// `id`. Only an abstraction can open /run/nsswarm to them.
const PROFILES: &str = "include <tunables/global>
profile id /usr/local/bin/id-confined {
  include <abstractions/base>
  include <abstractions/nameservice>
}
profile id-without-nameservice /usr/local/bin/id-without-nameservice {
  include <abstractions/base>
  /etc/** r,
}
profile sshd /usr/sbin/sshd {
  include <abstractions/base>
  include <abstractions/authentication>
  include <abstractions/nameservice>
  capability, network, signal, unix,
  /{etc,home,sys}/** r,
  /{dev,proc,var/log,run/systemd}/** rwk,
  /run/{sshd,motd,utmp,dbus}** rwk,
  /usr/sbin/sshd mrix,
  /usr/{,s}bin/* Ux,
}
";

#[test]
fn confined_programs_find_directory_users() {
    machine::test(|image| {
        node::prepare(&image, "");
        image.write("/etc/apparmor.d/confined", PROFILES);
        image.sh("rm -r /etc/selinux
            cp /usr/bin/id /usr/local/bin/id-confined; cp /usr/bin/id /usr/local/bin/id-without-nameservice");
        let machine = image.boot("security=apparmor");
        assert_eq!(
            machine.sh("cat /proc/$(cat /run/sshd.pid)/attr/current"),
            "sshd (enforce)"
        );

        machine.sh(&format!(
            "dpkg --install {PACKAGE}; systemctl start nsswarm; nsswarm wait; nsswarm enable"
        ));
        let doctor = machine.attempt("nsswarm doctor").output;
        assert!(
            doctor.contains("AppArmor is on, with nsswarm's rules"),
            "{doctor}"
        );
        for step in ["true", "systemctl stop nsswarm", node::SERVE_BY_SOCKET] {
            machine.sh(step);
            assert_eq!(machine.sh("id-confined ana"), ANA, "after `{step}`");
            assert_logins(&machine);
        }

        // This shows that it is our rules which open the snapshot. Debian's kernel does not confine
        // the socket.
        machine.sh("sed -i '/^mapped/d' /etc/nsswarm/config.toml; systemctl restart nsswarm; nsswarm wait; systemctl stop nsswarm");
        assert_eq!(machine.sh("id-confined ana"), ANA);
        let control = machine.attempt("id-without-nameservice ana");
        assert!(control.output.contains("no such user"), "{control:?}");
    });
}
