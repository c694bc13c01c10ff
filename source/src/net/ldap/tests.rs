use nsswarm_core::Failure;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use super::ber::{ENUMERATED, INTEGER, SEQUENCE, number};
use super::record::{MAX_ATTRIBUTES, MAX_VALUES};
use super::*;
use crate::net::deadline::{Deadline, Limits};
use crate::net::mock::*;

const QUERY: Query = Query {
    base: "o=x",
    scope: Scope::Subtree,
    filter: "(a=b)",
    attributes: &[],
};

/// The first message in `bytes`, and how many of them had arrived when it was taken or refused.
fn first_message(mut inbox: Inbox, bytes: &[u8]) -> (Result<Message, Failure>, usize) {
    let mut count = 0;
    for chunk in bytes.chunks(4096) {
        inbox.push(chunk);
        count += chunk.len();
        if let Some(outcome) = inbox.take().transpose() {
            return (outcome, count);
        }
    }
    panic!("the inbox waits for more");
}

fn refusal_after_bind(bytes: &[u8]) -> String {
    let mut inbox = Inbox::default();
    inbox.expect_entries();
    first_message(inbox, bytes).0.unwrap_err().message
}

/// A connection whose server has already sent `replies`.
async fn connection(replies: &[Vec<u8>]) -> (Connection, TcpStream) {
    let (client, mut server) = socket_pair().await;
    server.write_all(&replies.concat()).await.unwrap();
    let address = client.peer_addr().unwrap().ip();
    let connection = Connection::new("ldap://test", address, Box::new(client));
    (connection, server)
}

#[test]
fn numbers_are_written_in_their_shortest_form() {
    assert_eq!(number(INTEGER, 0), [2, 1, 0]);
    assert_eq!(number(INTEGER, 128), [2, 2, 0, 128]);
    assert_eq!(number(ENUMERATED, 1000), [10, 2, 3, 232]);
}

#[test]
fn every_kind_of_filter_is_encoded_as_the_standard_says() {
    let check = |filter, expected: &[u8]| {
        let search = request::search(Query { filter, ..QUERY }, false).unwrap();
        let with_no_attributes = [expected, &[SEQUENCE, 0]].concat();
        assert!(search.ends_with(&with_no_attributes), "{filter}");
    };
    check("(&(a=*)(|))", b"\xa0\x05\x87\x01a\xa1\x00");
    check("(!(a=\\00))", b"\xa2\x08\xa3\x06\x04\x01a\x04\x01\x00");
    check("(a>=b)", b"\xa5\x06\x04\x01a\x04\x01b");
    check("(a<=b)", b"\xa6\x06\x04\x01a\x04\x01b");
    check("(a~=b)", b"\xa8\x06\x04\x01a\x04\x01b");
    let substrings = b"\xa4\x0e\x04\x01a\x30\x09\x80\x01b\x81\x01c\x82\x01d";
    check("(a=b*c*d)", substrings);
    check("(a=*c*)", b"\xa4\x08\x04\x01a\x30\x03\x81\x01c");
    let extensible = b"\xa9\x0e\x81\x031.2\x82\x01a\x83\x01b\x84\x01\xff";
    check("(a:dn:1.2:=b)", extensible);
}

#[test]
fn deep_nesting_is_refused_in_every_place() {
    let mut nested = Vec::new();
    for depth in (0..100_000_u32).rev() {
        nested.extend([SEQUENCE, 0x84]);
        nested.extend((6 * depth).to_be_bytes());
    }
    for bytes in [
        entry(1, "o=x", &nested),
        entry(1, "o=x", &attribute("a", &nested)),
        nested,
    ] {
        assert!(refusal_after_bind(&bytes).contains("not valid LDAP"));
    }
}

#[test]
fn a_long_message_is_refused_from_its_header() {
    let (outcome, arrived) = first_message(Inbox::default(), &element(SEQUENCE, &[0; 1 << 20]));
    assert!(outcome.unwrap_err().message.contains("limit of 128 KiB"));
    assert_eq!(arrived, 4096);
    assert!(refusal_after_bind(&[SEQUENCE, 0x84, 4, 0, 0, 1]).contains("limit of 64 MiB"));
}

#[test]
fn long_lists_are_refused() {
    let values = attribute("member", &string("a").repeat(MAX_VALUES + 1));
    let many = attribute("a", &[]).repeat(MAX_ATTRIBUTES + 1);
    let referrals = message(1, 0x73, &string("").repeat(1001), &[]);
    let controls = element(0xa0, &element(SEQUENCE, &string("1.2")).repeat(65));
    let big = |attributes| entry(1, "cn=big", attributes);
    for (bytes, words) in [
        (big(&values), "cn=big is over the limit of 2000000 values"),
        (big(&many), "cn=big is over the limit of 10000 attributes"),
        (referrals, "limit of 1000 referrals"),
        (message(1, 0x79, &[], &controls), "limit of 64 controls"),
    ] {
        let refusal = refusal_after_bind(&bytes);
        assert!(refusal.contains(words), "{refusal}");
    }
}

#[test]
fn ranges_join_into_one_attribute() {
    let mut record = Record::sample("cn=g", &[("cn", b"g"), ("Member;Range=0-0", b"a")]);
    let mut more = Record::sample("cn=g", &[("member;range=1-*", b"b")]);
    assert_eq!(record.take_range().unwrap().last, Some(0));
    assert_eq!(more.take_range().unwrap().last, None);
    record.append(more).unwrap();
    assert!(!record.has_range());
    assert_eq!(Vec::from_iter(record.values("MEMBER")), [b"a", b"b"]);
}

#[tokio::test]
async fn searches_share_a_connection() {
    let news = [element(0x80, b"1.2"), element(0x81, b"news")].concat();
    let replies = [message(1, 0x79, &news, &[]), result(2, 0x65, 4)];
    let (mut connection, _server) = connection(&replies).await;
    let watch = connection.start(QUERY, &[]).await.unwrap();
    let other = connection.start(QUERY, &[]).await.unwrap();
    let news = Reply::Intermediate {
        name: "1.2".to_owned(),
        value: b"news".to_vec(),
    };
    assert_eq!(connection.next().await.unwrap(), (watch, news));
    let done = Reply::Done(LdapResult {
        code: 4,
        ..LdapResult::default()
    });
    assert_eq!(connection.next().await.unwrap(), (other, done));
}

#[tokio::test]
async fn a_search_that_was_given_up_does_not_spill_into_the_next() {
    let [first, late] = ["cn=first", "cn=late"].map(|dn| entry(1, dn, &[]));
    let (mut connection, _server) = connection(&[first, late, done(1)]).await;
    let mut deadline = Deadline::start("a search", Limits::SEARCH);
    let refuse = |_| Err(Failure::rejected("enough"));
    let given_up = connection.search(QUERY, &[], &mut deadline, refuse).await;
    assert_eq!(given_up.unwrap_err().message, "enough");
    let next = connection.read("cn=wanted", &[]).await;
    assert!(next.unwrap_err().message.contains("cut short"));
}

#[tokio::test]
async fn a_notice_of_disconnection_gives_its_reason() {
    let (mut connection, _server) = connection(&[result(0, 0x78, 52)]).await;
    let message = connection.read("", &[]).await.unwrap_err().message;
    assert!(message.contains("dropped the connection (result 52)"));
}

#[tokio::test]
async fn the_base_is_the_default_context_or_the_only_one() {
    let one = attribute("namingContexts", &string("o=a"));
    let two = attribute("namingContexts", &[string("o=a"), string("o=b")].concat());
    let default = attribute("defaultnamingcontext", &string("o=b"));
    for (attributes, expected) in [
        (one, "o=a"),
        ([two.clone(), default].concat(), "o=b"),
        (two, "the server has several bases, o=a and o=b; set base"),
        (Vec::new(), "the server does not say what its base is"),
    ] {
        let (mut connection, _server) = connection(&[entry(1, "", &attributes), done(1)]).await;
        let answer = connection.default_base().await;
        let answer = answer.unwrap_or_else(|failure| failure.message);
        assert!(answer.starts_with(expected), "{answer}");
    }
}
