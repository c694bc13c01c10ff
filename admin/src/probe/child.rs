//! The probe's own side: `nsswarm probe`, whose standard input is a socket to its parent.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::io::{self, BufReader, Write};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use bincode::Encode;
use bincode::config::standard;
use nsswarm_host::libpam::{AccountResult, Transaction};
use nsswarm_host::mount_namespace;
use nsswarm_host::nss::{Glibc, Group, Module, Record, Shadow, User};
use nsswarm_proto::Key;

use super::{Request, Subject};

enum Resolver {
    Module(Module),
    Glibc(Glibc),
}

struct Child {
    resolver: Resolver,
    /// The last login of each service. It keeps the modules loaded, which takes most of the time.
    transactions: HashMap<String, Transaction>,
}

/// Answers requests until the parent hangs up.
pub fn serve() -> Result<()> {
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let mut socket = BufReader::new(socket);
    let resolver = match Resolver::new(bincode::decode_from_std_read(&mut socket, standard())?) {
        Ok(resolver) => resolver,
        Err(error) => return Ok(socket.get_mut().write_all(&reply::<()>(Err(error)))?),
    };
    socket.get_mut().write_all(&reply(Ok(())))?;
    let mut child = Child {
        resolver,
        transactions: HashMap::new(),
    };
    while let Ok(request) = bincode::decode_from_std_read(&mut socket, standard()) {
        socket.get_mut().write_all(&child.answer(request))?;
    }
    Ok(())
}

fn reply<T: Encode>(result: Result<T>) -> Vec<u8> {
    let result = result.map_err(|error| format!("{error:#}"));
    bincode::encode_to_vec(result, standard()).expect("writing to memory cannot fail")
}

impl Child {
    fn answer(&mut self, request: Request) -> Vec<u8> {
        match (request, &mut self.resolver) {
            (Request::ByName { family, name }, resolver) => {
                resolver.get_of(&family, Key::Name(&name))
            }
            (Request::ById { family, id }, resolver) => resolver.get_of(&family, Key::Id(id)),
            (Request::List { family }, resolver) if family == User::FAMILY => {
                reply(resolver.list::<User>())
            }
            (Request::List { .. }, resolver) => reply(resolver.list::<Group>()),
            (Request::GroupsOf(user), Resolver::Module(module)) => reply(module.groups_of(&user)),
            (Request::GroupsOf(user), Resolver::Glibc(glibc)) => {
                reply(glibc.groups_of(&user).map(Some))
            }
            (Request::Netgroup(name), Resolver::Module(module)) => reply(module.netgroup(&name)),
            (Request::Netgroup(name), Resolver::Glibc(glibc)) => reply(glibc.netgroup(&name)),
            (Request::Account { service, user }, _) => reply(self.account(service, &user)),
            (Request::Run { words, user }, _) => reply(run(&words, user.as_deref())),
        }
    }

    fn account(&mut self, service: String, user: &[u8]) -> Result<AccountResult> {
        let transaction = Transaction::start(&service, user)?;
        let result = transaction.account();
        self.transactions.insert(service, transaction);
        Ok(result)
    }
}

impl Resolver {
    fn new(subject: Subject) -> Result<Self> {
        match subject {
            Subject::Module(service) => Module::load(&service).map(Self::Module),
            Subject::Node(replacements) => {
                mount_namespace::enter(&replacements)?;
                Ok(Self::Glibc(Glibc::default()))
            }
        }
    }

    fn get_of(&mut self, family: &str, key: Key) -> Vec<u8> {
        match family {
            User::FAMILY => reply(self.get::<User>(key)),
            Group::FAMILY => reply(self.get::<Group>(key)),
            _ => reply(self.get::<Shadow>(key)),
        }
    }

    fn get<R: Record>(&mut self, key: Key) -> Result<Option<R>> {
        match self {
            Self::Module(module) => module.get(key),
            Self::Glibc(glibc) => glibc.get(key),
        }
    }

    fn list<R: Record>(&mut self) -> Result<Vec<R>> {
        match self {
            Self::Module(module) => module.list(usize::MAX),
            Self::Glibc(glibc) => glibc.list(),
        }
    }
}

fn run(words: &[Vec<u8>], user: Option<&str>) -> Result<Option<Vec<u8>>> {
    let mut words = words.iter().map(|word| OsStr::from_bytes(word));
    let mut command = Command::new(words.next().context("the command is empty")?);
    command.args(words).stdin(Stdio::null());
    if let Some(name) = user {
        let user = nix::unistd::User::from_name(name)?;
        let user = user.with_context(|| format!("there is no user {name}"))?;
        command.uid(user.uid.as_raw()).gid(user.gid.as_raw());
    }
    let output = command
        .output()
        .ok()
        .filter(|output| output.status.success());
    Ok(output.map(|output| output.stdout))
}
