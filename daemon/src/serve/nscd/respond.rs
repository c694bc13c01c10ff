//! One connection: one request, and at most one reply. To close with no reply sends glibc to its
//! normal path.

use std::io;
use std::os::fd::AsRawFd;
use std::sync::Arc;

use nsswarm_core::AccountKey;

use super::account::Key;
use super::inputs::Inputs;
use super::maps::Maps;
use super::wire::{self, ByteOrder, MAX_REQUEST, Request};
use crate::miss::Resolution;
use crate::serve::connection::Connection;

const REQUESTS: &str = "nsswarm_nscd_requests_total";

/// A client whose buffer is too small hangs up in mid-reply, so errors here are normal.
pub(super) async fn respond(
    mut connection: Connection,
    inputs: Arc<Inputs>,
    maps: Arc<Maps>,
) -> io::Result<()> {
    let (mut bytes, mut length) = ([0; MAX_REQUEST], 0);
    let request = loop {
        length += connection.read(&mut bytes[length..]).await?;
        match wire::parse(&bytes[..length]) {
            Ok(Some(request)) => break request,
            Ok(None) => {}
            Err(wire::Malformed) => break Request::Other,
        }
    };
    // So that a program which starts after `useradd` has ended cannot be ahead of us.
    inputs.catch_up();
    match request {
        Request::Lookup(key, order) => {
            let mut response = judge(key, order, &inputs);
            let mut is_confirmed = true;
            if response.is_worth_fetching
                && let Some(wanted) = directory_key(key)
            {
                let resolution = inputs.shared.misses.resolve(wanted, connection.uid()).await;
                is_confirmed = !matches!(resolution, Resolution::Unconfirmed { .. });
                response = judge(key, order, &inputs);
            }
            if response.is_final {
                count("answered");
            } else {
                count("handed_back");
                if is_confirmed {
                    maps.hand_back(key);
                }
            }
            if !response.reply.is_empty() {
                connection.write(&[&response.reply], &[]).await?;
            }
        }
        Request::Map(database) => {
            if let Some((file, size)) = maps.offer(database).as_deref() {
                count("map");
                let reply = wire::map_reply(database, *size);
                connection.write(&[&reply], &[file.as_raw_fd()]).await?;
            }
        }
        Request::Invalidate => connection.write(&[&wire::DONE], &[]).await?,
        Request::Other => count("other"),
    }
    Ok(())
}

/// What can be said to a lookup without asking the directory.
#[derive(Default)]
struct Response {
    reply: Vec<u8>,
    is_final: bool,
    is_worth_fetching: bool,
}

fn judge(key: Key, order: ByteOrder, inputs: &Inputs) -> Response {
    let Ok(sources) = inputs.present() else {
        return Response::default();
    };
    let decision = sources.view().decide(key);
    let is_final = decision.is_final;
    let mut reply = Vec::with_capacity(256);
    match decision.answer {
        Some(answer) => wire::write_answer(&answer, is_final, order, &mut reply),
        None if is_final || order == ByteOrder::Swapped => {
            wire::write_absent(key, order, &mut reply)
        }
        // `found = -1` with no account would be an error to musl. After silence it finds nothing,
        // or asks again.
        None => {}
    }
    Response {
        reply,
        is_final,
        is_worth_fetching: decision.is_worth_fetching,
    }
}

fn directory_key(key: Key) -> Option<AccountKey> {
    match key {
        Key::User(name) => Some(AccountKey::User(name.to_vec())),
        Key::Uid(uid) => Some(AccountKey::Uid(uid)),
        Key::Group(name) => Some(AccountKey::Group(name.to_vec())),
        Key::Gid(gid) => Some(AccountKey::Gid(gid)),
        Key::GroupsOf(_) => None,
    }
}

/// Makes each series exist, so that `increase()` sees its first step.
pub(super) fn describe_metrics() {
    metrics::describe_counter!(
        REQUESTS,
        "Requests on nscd's socket, by result. Hits in the shared maps are not seen."
    );
    for result in ["map", "answered", "handed_back", "other"] {
        metrics::counter!(REQUESTS, "result" => result).increment(0);
    }
}

fn count(result: &'static str) {
    metrics::counter!(REQUESTS, "result" => result).increment(1);
}
