//! One connection to a server. It has no task of its own: it reads only when asked, and dropping it closes it.

use std::time::Duration;

use nsswarm_core::failure::Failure;
use tokio::net::TcpStream;

use super::control::Control;
use super::inbox::Inbox;
use super::malformed;
use super::record::Record;
use super::reply::{Body, Message, Outcome, Reply};
use super::request::{self, Query, Scope};
use super::sasl::Seal;
use crate::net::stream::{self, Stream};
use crate::net::tcp::{QUICK_STEP, within};

/// Names a search among those under way on one connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SearchId(u32);

pub struct Connection {
    server: String,
    stream: Stream,
    /// The layer that a Kerberos bind puts on the stream.
    seal: Option<Seal>,
    inbox: Inbox,
    last_id: u32,
    /// The searches that have neither ended nor been abandoned.
    searches: Vec<SearchId>,
    /// The search that [`request`](Self::request) left halfway, if it failed or was dropped.
    unfinished: Option<SearchId>,
    /// Whether a message was sent only in part, after which the server can understand no other.
    is_torn: bool,
}

impl Connection {
    pub(super) fn new(server: &str, stream: Stream) -> Self {
        Self {
            server: server.to_owned(),
            stream,
            seal: None,
            inbox: Inbox::default(),
            last_id: 0,
            searches: Vec::new(),
            unfinished: None,
            is_torn: false,
        }
    }

    /// The URL of the server at the other end.
    pub fn server(&self) -> &str {
        &self.server
    }

    /// Runs one search to its end, and hands each entry, referral and intermediate reply to `each`.
    ///
    /// `limit` is the longest wait for one message. Replies to other searches that come meanwhile are lost, so use
    /// [`start`](Self::start) beside a long-lived one.
    pub async fn request(
        &mut self,
        query: Query<'_>,
        controls: &[Control],
        limit: Duration,
        mut each: impl FnMut(Reply) -> Result<(), Failure> + Send,
    ) -> Result<Outcome, Failure> {
        if let Some(search) = self.unfinished.take() {
            self.abandon(search).await?;
        }
        let search = self.start(query, controls).await?;
        self.unfinished = Some(search);
        loop {
            // Most messages have arrived already, and need no timer.
            let (id, reply) = match self.next_arrived()? {
                Some(next) => next,
                None => within(limit, "a search", self.next()).await??,
            };
            if id != search {
                continue;
            }
            if let Reply::Done(outcome) = reply {
                self.unfinished = None;
                return Ok(outcome);
            }
            each(reply)?;
        }
    }

    /// One entry by its DN, or `None` if the server will not show it.
    pub async fn read(&mut self, dn: &str, attributes: &[&str]) -> Result<Option<Record>, Failure> {
        let query = Query {
            base: dn,
            scope: Scope::Base,
            filter: "(objectClass=*)",
            attributes,
        };
        self.only_entry(query).await
    }

    pub(super) async fn only_entry(&mut self, query: Query<'_>) -> Result<Option<Record>, Failure> {
        let (outcome, found) = self.request_one(query, QUICK_STEP).await?;
        Ok(if outcome.code == 0 { found } else { None })
    }

    /// Runs a search that can match one entry at most. A second entry is a malformed reply.
    pub async fn request_one(
        &mut self,
        query: Query<'_>,
        limit: Duration,
    ) -> Result<(Outcome, Option<Record>), Failure> {
        let mut found = None;
        let keep = |reply| {
            if let Reply::Entry(record) = reply
                && found.replace(record).is_some()
            {
                return Err(malformed());
            }
            Ok(())
        };
        let outcome = self.request(query, &[], limit, keep).await?;
        Ok((outcome, found))
    }

    /// Begins a search, whose replies come from [`next`](Self::next). Several may be under way at once.
    pub async fn start(
        &mut self,
        query: Query<'_>,
        controls: &[Control],
    ) -> Result<SearchId, Failure> {
        let search = SearchId(self.send(request::search(query)?, controls).await?);
        self.searches.push(search);
        Ok(search)
    }

    /// The next reply to any search under way. It has no deadline, and dropping the future loses nothing.
    pub async fn next(&mut self) -> Result<(SearchId, Reply), Failure> {
        loop {
            if let Some(next) = self.next_arrived()? {
                return Ok(next);
            }
            self.receive().await?;
        }
    }

    fn next_arrived(&mut self) -> Result<Option<(SearchId, Reply)>, Failure> {
        while let Some(message) = self.take_message()? {
            let search = SearchId(message.id);
            let Body::Search(reply) = message.body else {
                return Err(malformed());
            };
            // The server may have sent more of a search before it learnt that the search was abandoned.
            if !self.searches.contains(&search) {
                continue;
            }
            if let Reply::Done(_) = reply {
                self.searches.retain(|&other| other != search);
            }
            return Ok(Some((search, reply)));
        }
        Ok(None)
    }

    /// Tells the server to stop a search. No further reply to it is delivered.
    pub async fn abandon(&mut self, search: SearchId) -> Result<(), Failure> {
        self.searches.retain(|&other| other != search);
        self.send(request::abandon(search.0), &[]).await?;
        Ok(())
    }

    /// Says goodbye, so that the server logs no lost connection.
    pub async fn close(mut self) {
        const PATIENCE: Duration = Duration::from_millis(200);
        let _ = tokio::time::timeout(PATIENCE, self.send(request::unbind(), &[])).await;
    }

    /// Sends a bind or an extended operation, and waits for its one reply. `what` completes "no answer to".
    pub(super) async fn exchange(
        &mut self,
        what: &str,
        operation: Vec<u8>,
    ) -> Result<Body, Failure> {
        let id = self.send(operation, &[]).await?;
        let reply = async {
            loop {
                match self.take_message()? {
                    Some(message) if message.id == id => return Ok(message.body),
                    Some(_) => return Err(malformed()),
                    None => self.receive().await?,
                }
            }
        };
        within(QUICK_STEP, what, reply).await?
    }

    /// Asks a server for TLS, and gives the socket back ready for the handshake.
    pub(super) async fn start_tls(server: &str, socket: TcpStream) -> Result<TcpStream, Failure> {
        let mut plain = Self::new(server, Stream::Plain(socket));
        let Body::Extended(outcome) = plain.exchange("StartTLS", request::start_tls()).await?
        else {
            return Err(malformed());
        };
        if outcome.code != 0 {
            let said = outcome.said();
            return Err(Failure::rejected(format!(
                "the server refuses StartTLS ({said}); give it a certificate, or use ldaps://"
            )));
        }
        match plain.stream {
            Stream::Plain(socket) if plain.inbox.is_empty() => Ok(socket),
            _ => Err(malformed()),
        }
    }

    pub(super) fn stream(&self) -> &Stream {
        &self.stream
    }

    /// Seals all that follows. Bytes that came behind the bind's last answer would pass for sealed, and are refused.
    pub(super) fn seal(&mut self, seal: Seal) -> Result<(), Failure> {
        if !self.inbox.is_empty() {
            return Err(malformed());
        }
        self.seal = Some(seal);
        Ok(())
    }

    /// Notes that the bind is done, so that entries may come.
    pub(super) fn set_bound(&mut self) {
        self.inbox.expect_entries();
    }

    /// Returns the id of the message.
    async fn send(&mut self, operation: Vec<u8>, controls: &[Control]) -> Result<u32, Failure> {
        if self.is_torn {
            return Err(stream::dropped("a request was cut short"));
        }
        self.last_id += 1;
        let mut bytes = request::message(self.last_id, operation, controls);
        if let Some(seal) = &mut self.seal {
            bytes = seal.pack(&bytes)?;
        }
        self.is_torn = true;
        within(QUICK_STEP, "a request", self.stream.write(&bytes)).await??;
        self.is_torn = false;
        Ok(self.last_id)
    }

    /// Waits for more bytes.
    async fn receive(&mut self) -> Result<(), Failure> {
        // A server that never pauses must not keep the thread's other tasks, and our own deadline, waiting.
        tokio::task::coop::consume_budget().await;
        match &mut self.seal {
            None => {
                let count = self.stream.read(self.inbox.room()).await?;
                self.inbox.arrived(count);
            }
            Some(seal) => {
                while !seal.unpack(&mut self.inbox)? {
                    let count = self.stream.read(seal.packets.room()).await?;
                    seal.packets.arrived(count);
                }
            }
        }
        Ok(())
    }

    fn take_message(&mut self) -> Result<Option<Message>, Failure> {
        match self.inbox.take()? {
            // The only notice that a server sends unasked says that it is about to hang up.
            Some(Message {
                id: 0,
                body: Body::Extended(outcome),
            }) => Err(stream::dropped(&outcome.said())),
            Some(message) if message.id == 0 || message.id > self.last_id => Err(malformed()),
            message => Ok(message),
        }
    }
}
