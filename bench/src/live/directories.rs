//! The four real directories, each set up as its manual page advises for a head.

use nsswarm_lab::{Dirsrv, Samba, Site, Slapd, SlapdOptions, User, Ypserv, ldif, samba};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Kind {
    Slapd,
    #[value(name = "389")]
    Dirsrv,
    Samba,
    Nis,
}

impl Kind {
    pub const ALL: [Self; 4] = [Self::Slapd, Self::Dirsrv, Self::Samba, Self::Nis];

    pub fn name(self) -> &'static str {
        match self {
            Self::Slapd => "slapd",
            Self::Dirsrv => "389",
            Self::Samba => "Samba",
            Self::Nis => "NIS",
        }
    }
}

enum Server {
    Slapd(Slapd),
    Dirsrv(Dirsrv),
    Samba(Samba),
    Nis(Ypserv),
}

pub struct Directory {
    pub kind: Kind,
    /// How many users it began with.
    pub size: u32,
    site: Site,
    server: Server,
}

impl Directory {
    pub fn start(kind: Kind, size: u32) -> Self {
        let site = Site::generate(size);
        let server = match kind {
            Kind::Slapd => Server::Slapd(start_slapd(&site, true)),
            Kind::Dirsrv => Server::Dirsrv(start_dirsrv(&site)),
            Kind::Samba => Server::Samba(start_samba(&site)),
            Kind::Nis => Server::Nis(Ypserv::start(&site)),
        };
        Self {
            kind,
            size,
            site,
            server,
        }
    }

    /// slapd with no syncprov, which neither counts its deletions nor tells of them.
    pub fn start_plain_slapd(size: u32) -> Self {
        let site = Site::generate(size);
        Self {
            kind: Kind::Slapd,
            size,
            server: Server::Slapd(start_slapd(&site, false)),
            site,
        }
    }

    /// The process of an LDAP server.
    pub fn pid(&self) -> u32 {
        match &self.server {
            Server::Slapd(slapd) => slapd.pid(),
            Server::Dirsrv(dirsrv) => dirsrv.pid(),
            Server::Samba(samba) => samba.pid(),
            Server::Nis(_) => panic!("ypserv is no LDAP server"),
        }
    }

    pub fn source(&self) -> String {
        match &self.server {
            Server::Slapd(slapd) => slapd.source(),
            Server::Dirsrv(dirsrv) => dirsrv.source(),
            Server::Samba(samba) => samba.source() + "id_mapping = true\n",
            Server::Nis(ypserv) => ypserv.source(),
        }
    }

    /// Gives a user a shell that nobody has had, and returns the name and the shell.
    pub fn edit(&mut self) -> (String, String) {
        let place = fastrand::usize(..self.site.users.len());
        let shell = format!("/bin/shell-{}", fastrand::u32(..));
        self.site.users[place].shell.clone_from(&shell);
        let user = &self.site.users[place];
        let values = &[shell.as_str()];
        match &mut self.server {
            Server::Slapd(slapd) => slapd.modify(&user.dn(), "replace", "loginShell", values),
            Server::Dirsrv(dirsrv) => dirsrv.modify(&user.dn(), "replace", "loginShell", values),
            Server::Samba(samba) => {
                samba.modify(&samba::dn(&user.name), "replace", "loginShell", values);
            }
            Server::Nis(ypserv) => ypserv.publish(&self.site),
        }
        (user.name.clone(), shell)
    }

    /// Deletes a user, and returns the name.
    pub fn delete(&mut self) -> String {
        let place = fastrand::usize(..self.site.users.len());
        let user = self.site.users.remove(place);
        match &mut self.server {
            Server::Slapd(slapd) => slapd.delete([user.dn()]),
            Server::Dirsrv(dirsrv) => dirsrv.delete(&user.dn()),
            Server::Samba(samba) => samba.delete([samba::dn(&user.name)]),
            Server::Nis(ypserv) => ypserv.publish(&self.site),
        }
        user.name
    }

    /// Adds a user to slapd, and then to `groups` groups from all over the directory.
    pub fn add(&self, user: &User, groups: usize) {
        let Server::Slapd(slapd) = &self.server else {
            panic!("only slapd has a fleet");
        };
        let mut changes = user.entry().to_string();
        let spread = self
            .site
            .groups
            .iter()
            .step_by(self.site.groups.len() / groups);
        for group in spread.take(groups) {
            changes += &ldif::change(&group.dn(), "add", "memberUid", &[&user.name]);
        }
        slapd.apply(changes);
    }
}

fn start_slapd(site: &Site, syncprov: bool) -> Slapd {
    let options = SlapdOptions {
        syncprov,
        logged: false,
        ..SlapdOptions::default()
    };
    Slapd::start_with(&site.ldif(), options)
}

/// Lifts the limits that would keep a head from reading a large directory, and gives its checks an
/// index.
fn start_dirsrv(site: &Site) -> Dirsrv {
    let mut dirsrv = Dirsrv::start(&site.ldif());
    dirsrv.enable_plugins(&["USN"]);
    // This edits the base entry, which gives it the entryUSN that a head looks for.
    dirsrv.let_anybody_read();
    dirsrv.modify("cn=config", "replace", "nsslapd-sizelimit", &["-1"]);
    let database = "cn=config,cn=ldbm database,cn=plugins,cn=config";
    dirsrv.modify(database, "replace", "nsslapd-lookthroughlimit", &["-1"]);
    dirsrv
}

/// The domain has the users alone, since Samba takes far longer still to load members. The reader
/// may list deleted objects.
fn start_samba(site: &Site) -> Samba {
    let mut entries = String::new();
    for (user, rid) in site.users.iter().zip(2000..) {
        entries += &samba::user(&user.name, rid).to_string();
    }
    let server = Samba::start(&entries);
    server.let_reader_see_deletions();
    server
}
