//! Who is compared, and in what.

use clap::ValueEnum;
use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Contender {
    /// nsswarm's module, from the mapped snapshot
    Mapped,
    /// The same behind `files`
    FilesMapped,
    /// The module with the overlay nearly full; under 10,000 users, only if --only names it
    OverlayFull,
    /// nsswarm with `mapped = false`
    Socket,
    /// nsswarm with `nscd = true`
    NscdRoute,
    /// The same with its maps on a tmpfs with `huge=advise`
    NscdRouteHuge,
    /// A module that does no work
    Floor,
    /// A bare connect, echo and close
    Echo,
    Sssd,
    /// sssd behind `files`
    FilesSssd,
    /// nscd over nslcd
    Nscd,
    Nslcd,
    Nis,
    /// libnss-cache
    Cache,
}

impl Contender {
    pub fn label(self) -> &'static str {
        match self {
            Self::Mapped => "nsswarm, mapped",
            Self::FilesMapped => "nsswarm, `files warm`",
            Self::OverlayFull => "nsswarm, overlay full",
            Self::Socket => "nsswarm, socket only",
            Self::NscdRoute => "nsswarm, nscd route",
            Self::NscdRouteHuge => "nsswarm, nscd route, huge pages",
            Self::Floor => "a module that does no work",
            Self::Echo => "bare connect, echo, close",
            Self::Sssd => "sssd",
            Self::FilesSssd => "sssd, `files sss`",
            Self::Nscd => "nscd over nslcd",
            Self::Nslcd => "nslcd",
            Self::Nis => "NIS",
            Self::Cache => "libnss-cache",
        }
    }

    /// Its line in nsswitch.conf.
    pub fn services(self) -> &'static str {
        match self {
            Self::Mapped | Self::OverlayFull | Self::Socket => "warm",
            Self::FilesMapped | Self::NscdRoute | Self::NscdRouteHuge => "files warm",
            Self::Floor => "floor",
            Self::Echo => "files",
            Self::Sssd => "sss",
            Self::FilesSssd => "files sss",
            Self::Nscd => "files ldap",
            Self::Nslcd => "ldap",
            Self::Nis => "nis",
            Self::Cache => "cache",
        }
    }

    /// The contender whose daemon this one uses.
    pub fn base(self) -> Self {
        match self {
            Self::FilesMapped => Self::Mapped,
            Self::FilesSssd => Self::Sssd,
            other => other,
        }
    }

    pub fn is_ours(self) -> bool {
        matches!(self.base(), Self::Mapped | Self::OverlayFull | Self::Socket)
            || self.is_nscd_route()
    }

    pub fn is_nscd_route(self) -> bool {
        matches!(self, Self::NscdRoute | Self::NscdRouteHuge)
    }

    /// Whether it fetches each key when it is first asked for, and keeps it.
    pub fn fills_on_demand(self) -> bool {
        matches!(self.base(), Self::Sssd | Self::Nscd)
    }

    /// Whether a key gets quicker by having been asked for, be it only that its page is then
    /// mapped.
    pub fn warms_up(self) -> bool {
        self.fills_on_demand()
            || self.is_nscd_route()
            || matches!(self.base(), Self::Mapped | Self::OverlayFull | Self::Floor)
    }

    /// Whether a target depends on it. The others get fewer rounds.
    pub fn is_in_a_target(self) -> bool {
        self == self.base() && !matches!(self, Self::Nslcd | Self::Nis | Self::Cache)
    }
}

/// They run in this order: `AllUsers` leaves nscd with no key that is new to it, but for the one
/// that `Frozen` asks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Scenario {
    /// getpwuid_r over the working set
    Getpwuid,
    Getpwnam,
    /// getgrgid_r of groups with about 55 members
    Getgrgid,
    Getgrnam,
    Getgrouplist,
    /// getpwuid_r of four unknown ids in turn
    Miss,
    /// getpwnam_r of four unknown names in turn
    MissByName,
    /// getpwuid_r from two threads
    GetpwuidThreads,
    GetgrgidThreads,
    GetgrouplistThreads,
    /// getpwuid_r of keys never asked before
    NewKey,
    /// The first getpwuid_r of a new process
    NewProcess,
    /// getpwuid_r over every user of the directory
    AllUsers,
    /// Enumeration of all users
    Enumerate,
    /// `id USER` as a whole process
    Id,
    /// `ls -l` over files of 500 owners
    Ls,
    /// `getent group`
    GetentGroup,
    /// The enumerations that slurmctld makes for AllowGroups
    AllowGroups,
    /// Memory and wake-ups of the daemons at rest
    Idle,
    /// A key never asked before, with the directory's server frozen
    Frozen,
    /// Start to ready, from LDAP and from the durable snapshot
    Load,
    /// Start to ready, from NIS
    LoadNis,
    /// Start to ready and peak memory, with ten times the users
    Scale,
    /// Start to ready from files, with the usual users and ten times as many
    LoadFiles,
    /// `id USER` where each user is in hundreds of large groups
    IdCrowded,
    /// CPU time for a new user, with and without the nscd route
    Change,
    /// Several scripts make users at once, and look each up
    Burst,
    /// CPU time, first lookups and peak memory for new users, with ten times the users
    ChangeScale,
    /// CPU time of a head and of its node for a new user, the node's private memory, and a verdict
    HeadAndNode,
    /// The size of the .deb
    Package,
}

impl Scenario {
    /// The heading of its column, if it is timed for each contender.
    pub fn heading(self) -> Option<&'static str> {
        Some(match self {
            Self::Getpwuid => "getpwuid_r",
            Self::Getpwnam => "getpwnam_r",
            Self::Getgrgid => "getgrgid_r",
            Self::Getgrnam => "getgrnam_r",
            Self::Getgrouplist => "getgrouplist",
            Self::Miss => "unknown id",
            Self::MissByName => "unknown name",
            Self::GetpwuidThreads => "getpwuid_r, 2 threads",
            Self::GetgrgidThreads => "getgrgid_r, 2 threads",
            Self::GetgrouplistThreads => "getgrouplist, 2 threads",
            Self::AllUsers => "every user in turn",
            Self::NewKey => "a key never asked before",
            Self::NewProcess => "first in a process",
            Self::Enumerate => "getpwent_r",
            Self::Id => "`id`",
            Self::IdCrowded => "`id`, in large groups",
            Self::Ls => "`ls -l`",
            Self::GetentGroup => "`getent group`",
            Self::AllowGroups => "AllowGroups",
            _ => return None,
        })
    }

    /// Whether it measures our daemon against a tool or a limit, with no other contender running.
    pub fn is_ours_alone(self) -> bool {
        use Scenario::{Burst, Change, ChangeScale, HeadAndNode, Load, LoadFiles, LoadNis, Scale};
        matches!(
            self,
            Load | LoadNis | Scale | LoadFiles | Change | Burst | ChangeScale | HeadAndNode
        )
    }

    pub fn includes(self, contender: Contender) -> bool {
        use Contender::{Echo, Floor, Mapped, Nscd, NscdRoute, Socket, Sssd};
        match self {
            _ if contender == Contender::OverlayFull => matches!(
                self,
                Self::Getpwuid | Self::Getpwnam | Self::Getgrgid | Self::Getgrouplist | Self::Miss
            ),
            _ if contender == Contender::NscdRouteHuge => {
                matches!(
                    self,
                    Self::Getgrgid
                        | Self::GetgrgidThreads
                        | Self::AllUsers
                        | Self::NewKey
                        | Self::Id
                        | Self::IdCrowded
                )
            }
            Self::Package => false,
            Self::Getpwuid | Self::GetpwuidThreads => true,
            _ if contender == Echo => false,
            // libnss-cache has no initgroups, so its threads share one enumeration and get short
            // lists.
            Self::GetgrouplistThreads => contender != Contender::Cache,
            // Filling sssd's cache with every user would take minutes.
            Self::AllUsers => contender.base() != Sssd,
            // sssd does not enumerate unless told to, and nscd is never asked.
            Self::Enumerate | Self::GetentGroup | Self::AllowGroups => {
                matches!(contender.services(), "warm" | "ldap" | "nis" | "cache")
            }
            Self::Idle => matches!(contender, Mapped | Socket | NscdRoute | Sssd | Nscd),
            Self::Frozen => contender == contender.base() && contender != Floor,
            Self::Id | Self::Ls => contender != Floor,
            // Filling sssd's cache, or slapd, with that many members would take minutes.
            Self::IdCrowded => matches!(
                contender,
                Mapped | Contender::FilesMapped | NscdRoute | Nscd
            ),
            _ if self.is_ours_alone() => false,
            _ => true,
        }
    }
}
