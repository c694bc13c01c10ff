//! The lab's FreeIPA is one that sssd accepts.

use nsswarm_lab::*;

#[test]
fn sssd_and_nsswarm_read_the_labs_freeipa_with_the_hosts_keytab() {
    sandbox::test(|| {
        let server = Ipa::start_enrolled([
            ipa::user("ana", 5000),
            ipa::group("inner", None).with("member", ipa::user_dn("ana")),
            ipa::group("outer", Some(6001)).with("member", ipa::group_dn("inner")),
            ipa::view("hpc"),
            ipa::user_override("hpc", "ana").with("loginShell", "/bin/zsh"),
            ipa::host(ipa::HOST).with("ipaAssignedIDView", ipa::view_dn("hpc")),
        ]);
        let mut sssd = server.sssd("ana");
        nsswitch("files sss");
        let line = getent("passwd", "ana");
        assert_eq!(line.unwrap(), "ana:*:5000:6000:ana:/home/ana:/bin/zsh");
        assert_eq!(groups_of("ana"), Some(vec![6000, 6001]));
        sssd.terminate();

        nsswitch("files warm");
        let _daemon = Daemon::start(&server.source_with_keytab());
        assert_eq!(groups_of("ana"), Some(vec![6000, 6001]));

        server.delete(&ipa::user_dn("ana"));
        let mut search = dirsrv::manager("ldapsearch");
        search.args(["-LLL", "-b", &ipa::group_dn("inner"), "member"]);
        assert!(!search.run().contains("uid=ana"));
    });
}
