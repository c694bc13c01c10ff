//! Answers the module and the commands on /run/nsswarm/socket.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use nsswarm_core::AccountKey;
use nsswarm_host::access;
use nsswarm_proto::login::{Login, Verdict};
use nsswarm_proto::message::{self, MAX_FRAME_START, Reply, Request};
use nsswarm_proto::{Key, Table};
use nsswarm_reader::login;
use tokio::sync::{mpsc, oneshot};

use super::Shared;
use super::connection::Connection;
use crate::command::{Command, Done, Subject};
use crate::metrics::{self, RequestKind};
use crate::miss::Resolution;
use crate::node::AdminCommand::{Block, Pin, Unblock, Unpin};

const STOPPING: &str = "the daemon is stopping; try again once it runs";
const NOT_ALLOWED: &str =
    "only root and the daemon's own user may order a refresh, or anything else; use sudo";

/// Takes each `reload` command to the thread that reads it.
pub(crate) type Reloads = mpsc::UnboundedSender<Done>;

pub(crate) async fn answer(
    mut connection: Connection,
    shared: Arc<Shared>,
    reloads: Reloads,
) -> io::Result<()> {
    let (mut buffer, mut filled) = ([0; MAX_FRAME_START], 0);
    let request = loop {
        filled += connection.read(&mut buffer[filled..]).await?;
        match message::decode::<Request>(&buffer[..filled]) {
            Ok(None) => {}
            Ok(Some(frame)) if frame.data_size == 0 => break frame.message,
            _ => {
                let cause = "this daemon does not know that request; restart it after an upgrade";
                return send(&mut connection, Reply::Failed, cause.as_bytes()).await;
            }
        }
    };
    let kind = match request {
        Request::Lookup { table, key, room } => {
            lookup(&mut connection, &shared, table, key, room).await?
        }
        Request::Enumerate { .. } | Request::Snapshot => {
            let payload = shared.cache.current();
            let data = payload.as_ref().map(|payload| match request {
                Request::Enumerate { table } => payload.runs(table.into()).collect(),
                _ => vec![
                    payload.overlay().unwrap_or_default(),
                    payload.base().bytes(),
                ],
            });
            match data {
                Some(data) => send_pieces(&mut connection, Reply::Done, &data).await?,
                None => send(&mut connection, Reply::NoData, &[]).await?,
            }
            RequestKind::Enumerate
        }
        Request::Used { user } => {
            let key = AccountKey::User(user.into());
            if shared.cache.current().is_some_and(|it| it.has(&key)) {
                let mut recent_users = shared.recent_users.lock();
                recent_users.note(user, connection.uid(), Instant::now());
            }
            RequestKind::Control
        }
        Request::Status => {
            let report = match is_admin(connection.uid()) {
                true => Arc::clone(&shared.private_report.borrow()),
                false => Arc::clone(&shared.report.borrow()),
            };
            send(&mut connection, Reply::Done, &report).await?;
            RequestKind::Control
        }
        Request::LogRefusal { user, service } => {
            log_refusal(user, service, &shared);
            send(&mut connection, Reply::Done, &[]).await?;
            RequestKind::Control
        }
        _ => {
            match carry_out(request, connection.uid(), &shared, &reloads).await {
                Ok(data) => send(&mut connection, Reply::Done, &data).await?,
                Err(cause) => send(&mut connection, Reply::Failed, cause.as_bytes()).await?,
            }
            RequestKind::Control
        }
    };
    metrics::request(kind, connection.age());
    Ok(())
}

async fn lookup(
    connection: &mut Connection,
    shared: &Shared,
    table: Table,
    key: Key<'_>,
    room: u32,
) -> io::Result<RequestKind> {
    if from_cache(connection, shared, table, key, room).await? {
        return Ok(RequestKind::Lookup);
    }
    let wanted = match (table, key) {
        (Table::Users, Key::Name(name)) => AccountKey::User(name.into()),
        (Table::Users, Key::Id(uid)) => AccountKey::Uid(uid),
        (Table::Groups, Key::Name(name)) => AccountKey::Group(name.into()),
        (Table::Groups, Key::Id(gid)) => AccountKey::Gid(gid),
        _ => {
            send(connection, Reply::Absent { ttl_ms: 0 }, &[]).await?;
            return Ok(RequestKind::Lookup);
        }
    };
    // Boxed, so that a hit does not pay for its size.
    let mut resolving = Box::pin(shared.misses.resolve(wanted, connection.uid()));
    let resolution = tokio::select! {
        biased;
        resolution = &mut resolving => resolution,
        () = async {} => {
            send(connection, Reply::Fetching { wait_ms: milliseconds(shared.misses.timeout()) }, &[]).await?;
            resolving.await
        }
    };
    let reply = match resolution {
        Resolution::Found if from_cache(connection, shared, table, key, room).await? => {
            return Ok(RequestKind::Miss);
        }
        Resolution::Found => Reply::Unconfirmed { pause_ms: 0 },
        Resolution::Absent { ttl } => Reply::Absent {
            ttl_ms: milliseconds(ttl),
        },
        Resolution::Unconfirmed { pause } => Reply::Unconfirmed {
            pause_ms: milliseconds(pause),
        },
    };
    send(connection, reply, &[]).await?;
    Ok(RequestKind::Miss)
}

/// Replies, unless the snapshot lacks the key.
async fn from_cache(
    connection: &mut Connection,
    shared: &Shared,
    table: Table,
    key: Key<'_>,
    room: u32,
) -> io::Result<bool> {
    let payload = shared.cache.current();
    let snapshot = payload.as_ref().map(|payload| payload.snapshot());
    let (reply, data): (_, &[u8]) = match snapshot.map(|snapshot| snapshot.find(table, key)) {
        Some(Ok(None)) => return Ok(false),
        Some(Ok(Some(record))) if record.text().len() > room as usize => (Reply::TooSmall, &[]),
        Some(Ok(Some(record))) => (Reply::Done, record.bytes()),
        None | Some(Err(_)) => (Reply::NoData, &[]),
    };
    send(connection, reply, data).await?;
    Ok(true)
}

fn is_admin(uid: u32) -> bool {
    uid == 0 || uid == nix::unistd::geteuid().as_raw()
}

/// Logs why a user is refused, if they are, for a caller that may not see the cause.
fn log_refusal(name: &[u8], service: &[u8], shared: &Shared) {
    let Some(payload) = shared.cache.current() else {
        return;
    };
    let now = access::now();
    let verdict = login::verdict_by(payload.snapshot(), Key::Name(name), Login { service, now });
    if let Ok(Verdict::Refused(refusal)) = verdict {
        access::log_refusal(name, service, refusal);
    }
}

/// Passes an admin's command on, and gives the reply's data once it is carried out.
async fn carry_out(
    request: Request<'_>,
    caller_uid: u32,
    shared: &Shared,
    reloads: &Reloads,
) -> Result<Vec<u8>, String> {
    if !is_admin(caller_uid) {
        return Err(NOT_ALLOWED.into());
    }
    let to_engine = |command| shared.commands.send(command).is_ok();
    if let Request::Explain { name, group } = request {
        let key = match group {
            true => AccountKey::Group(name.into()),
            false => AccountKey::User(name.into()),
        };
        let (done, provenance) = oneshot::channel();
        to_engine(Command::Explain(key, done));
        let provenance = provenance.await.map_err(|_| STOPPING)?;
        return serde_json::to_vec(&provenance).map_err(|error| error.to_string());
    }
    loop {
        let (done, result) = oneshot::channel();
        let is_sent = match request {
            Request::Refresh { force, user } => {
                let subject = user.map_or(Subject::Everything, |name| Subject::User(name.into()));
                to_engine(Command::Refresh {
                    force,
                    subject,
                    done,
                })
            }
            Request::RefreshSource { force, source } => {
                let subject = Subject::Source(source.into());
                to_engine(Command::Refresh {
                    force,
                    subject,
                    done,
                })
            }
            Request::Pin { id, logins } => {
                let prefix = id.into();
                to_engine(Command::Admin(Pin { prefix, logins }, done))
            }
            Request::Unpin => to_engine(Command::Admin(Unpin, done)),
            Request::Block { user, reason } => {
                let (user, reason) = (user.into(), reason.into());
                to_engine(Command::Admin(Block { user, reason }, done))
            }
            Request::Unblock { user } => to_engine(Command::Admin(Unblock(user.into()), done)),
            Request::Reload => reloads.send(done).is_ok(),
            _ => return Err("that request is no command".into()),
        };
        if !is_sent {
            return Err(STOPPING.into());
        }
        // A reload drops the work under way, so it is sent again.
        if let Ok(result) = result.await {
            return result.map(|()| Vec::new());
        }
    }
}

async fn send(connection: &mut Connection, reply: Reply, data: &[u8]) -> io::Result<()> {
    send_pieces(connection, reply, &[data]).await
}

async fn send_pieces(connection: &mut Connection, reply: Reply, data: &[&[u8]]) -> io::Result<()> {
    let size = data.iter().map(|piece| piece.len()).sum();
    let mut buffer = [0; MAX_FRAME_START];
    let start = message::encode(reply, size, &mut buffer).ok_or(io::ErrorKind::InvalidInput)?;
    connection.write(&[&[start], data].concat(), &[]).await
}

fn milliseconds(duration: Duration) -> u32 {
    duration.as_millis().try_into().unwrap_or(u32::MAX)
}
