//! The packages, as an admin meets them: on the oldest glibc, and in a throwaway Debian with
//! systemd as process 1.
//!
//! By default the packages hold the modules as they are shipped and the programs of this test
//! build, since building those a second time takes minutes. `make test-package` runs the same tests
//! on what `make package` makes.

mod artefacts;
mod authselect;
mod confinement;
mod debian;
mod deploying;
mod first_day;
mod kerberos;
mod manual;
mod monitoring;
mod old_glibc;
mod root_files;
mod second_day;
mod size;
mod unit;
