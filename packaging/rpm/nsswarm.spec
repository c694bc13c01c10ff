# Wraps the tree that scripts/lay-out made. scripts/pack defines `tree` and `package_version`.
%global __os_install_post %{nil}
%global debug_package %{nil}
%global _build_id_links none

Name: nsswarm
Version: %{package_version}
Release: 1
Summary: Warm copy of a NIS or LDAP directory on every node
License: MIT OR Apache-2.0
AutoReqProv: no
Requires: glibc >= 2.17, findutils, grep
Requires(post): coreutils, /usr/sbin/useradd
# Where these come in the same transaction, as when a system is installed, %%post needs them first.
OrderWithRequires: policycoreutils, selinux-policy-targeted

%description
A daemon and a glibc NSS module that answer user and group lookups from
local memory, so that none waits for the network.

%install
cp -a %{tree}/. %{buildroot}

%pre
# rpm tells no script which version is being replaced.
if [ "$1" != 1 ]; then /usr/sbin/nsswarm --version >/var/lib/nsswarm.replaced || :; fi

%post
if [ "$1" = 1 ]; then step=install; else step=upgrade; fi
old=$(cut -d ' ' -f 2 /var/lib/nsswarm.replaced 2>/dev/null) || :
rm -f /var/lib/nsswarm.replaced
/usr/lib/nsswarm/lifecycle "$step" "$old"

%triggerprein -- nsswarm < 0.2.0
# This also runs before an upgrade from such a version, when the program is still the old one.
if [ "$(/usr/sbin/nsswarm --version)" = "nsswarm %{version}" ]; then
    /usr/lib/nsswarm/lifecycle downgrade && /usr/lib/nsswarm/lifecycle withdraw
fi

%triggerin -- nsswarm < 0.3.0
# rpm allows one trigger of each kind for a package, so this one comes when our program is gone. It also runs on an upgrade.
if [ "$(/usr/sbin/nsswarm --version)" = "nsswarm %{version}" ]; then exit 0; fi
if [ -d /run/systemd/system ]; then systemctl stop 'nsswarm-install*'; fi
if grep -qs '^# Installed by nsswarm' /etc/sudoers.d/nsswarm; then rm /etc/sudoers.d/nsswarm; fi

%preun
if [ "$1" = 0 ]; then /usr/lib/nsswarm/lifecycle remove; fi

%postun
ldconfig
if [ -d /run/systemd/system ]; then systemctl daemon-reload; fi

%files
%defattr(-,root,root,-)
%dir /etc/nsswarm
/etc/apparmor.d
/usr/bin/nsswarm-bench
/usr/sbin/nsswarm
/usr/lib64/libnss_warm.so.2
/usr/lib64/security/pam_warm.so
/usr/lib/nsswarm
/usr/lib/systemd/system/*
/usr/lib/sysusers.d/*
/usr/lib/tmpfiles.d/*
/usr/share/nsswarm
/usr/share/selinux/packages/nsswarm.cil
/usr/share/bash-completion/completions/*
/usr/share/fish/vendor_completions.d/*
/usr/share/zsh/site-functions/*
%doc /usr/share/doc/nsswarm
%doc /usr/share/man/man*/*
