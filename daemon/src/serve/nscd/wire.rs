//! nscd's requests and replies. A shared map holds the same replies.

use std::io::Write;

use super::account::Answer;
pub use super::account::{Database, Key};

const VERSION: u32 = 2;
const HEADER_SIZE: usize = 12;
const MAX_KEY: usize = 1024;
pub const MAX_REQUEST: usize = HEADER_SIZE + MAX_KEY;

const USER_BY_NAME: u8 = 0;
const USER_BY_UID: u8 = 1;
const GROUP_BY_NAME: u8 = 2;
const GROUP_BY_GID: u8 = 3;
const INVALIDATE: u8 = 10;
const PASSWD_MAP: u8 = 11;
const GROUP_MAP: u8 = 12;
const GROUPS_OF: u8 = 15;

/// The reply to [`Request::Invalidate`]: an errno of 0.
pub(super) const DONE: [u8; 4] = [0; 4];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ByteOrder {
    Native,
    /// How musl may ask a second time, when the first connection was closed with no reply. glibc
    /// never does.
    Swapped,
}

impl ByteOrder {
    fn convert(self, word: u32) -> u32 {
        match self {
            Self::Native => word,
            Self::Swapped => word.swap_bytes(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Request<'a> {
    Lookup(Key<'a>, ByteOrder),
    Map(Database),
    /// `nscd --invalidate`, which `useradd` and its kin run where nscd is installed.
    Invalidate,
    /// Hosts, services, netgroups and nscd's own commands.
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Malformed;

/// Reads the request that `bytes` begins with. `None` if it has not all arrived, which cannot be so
/// of [`MAX_REQUEST`] bytes.
pub fn parse(bytes: &[u8]) -> Result<Option<Request<'_>>, Malformed> {
    let Some(header) = bytes.as_chunks().0.first_chunk::<3>() else {
        return Ok(None);
    };
    let header = header.map(u32::from_ne_bytes);
    let order = match header[0] {
        VERSION => ByteOrder::Native,
        _ => ByteOrder::Swapped,
    };
    let [version, code, length] = header.map(|word| order.convert(word));
    if version != VERSION || length as usize > MAX_KEY {
        return Err(Malformed);
    }
    let Some(key) = bytes[HEADER_SIZE..].get(..length as usize) else {
        return Ok(None);
    };
    let text = match key.strip_suffix(b"\0") {
        Some(text) if !text.contains(&0) => Ok(text),
        _ => Err(Malformed),
    };
    let id = || {
        let digits = str::from_utf8(text?).map_err(|_| Malformed)?;
        digits.parse().map_err(|_| Malformed)
    };
    Ok(Some(match (u8::try_from(code), order) {
        (Ok(USER_BY_NAME), _) => Request::Lookup(Key::User(text?), order),
        (Ok(USER_BY_UID), _) => Request::Lookup(Key::Uid(id()?), order),
        (Ok(GROUP_BY_NAME), _) => Request::Lookup(Key::Group(text?), order),
        (Ok(GROUP_BY_GID), _) => Request::Lookup(Key::Gid(id()?), order),
        (Ok(GROUPS_OF), _) => Request::Lookup(Key::GroupsOf(text?), order),
        (Ok(PASSWD_MAP), ByteOrder::Native) => Request::Map(Database::Passwd),
        (Ok(GROUP_MAP), ByteOrder::Native) => Request::Map(Database::Group),
        (Ok(INVALIDATE), ByteOrder::Native) => Request::Invalidate,
        _ => Request::Other,
    }))
}

/// Appends the key as libc spells it, and returns its request's code.
pub(super) fn write_key(key: Key, out: &mut Vec<u8>) -> u8 {
    match key {
        Key::User(name) | Key::Group(name) | Key::GroupsOf(name) => out.extend_from_slice(name),
        Key::Uid(id) | Key::Gid(id) => write!(out, "{id}").expect("a Vec takes any write"),
    }
    out.push(0);
    match key {
        Key::User(_) => USER_BY_NAME,
        Key::Uid(_) => USER_BY_UID,
        Key::Group(_) => GROUP_BY_NAME,
        Key::Gid(_) => GROUP_BY_GID,
        Key::GroupsOf(_) => GROUPS_OF,
    }
}

/// An answer that is not final has `found = -1`. That sends glibc to its normal path, while musl,
/// which has no other path, takes any `found` but 0 for a hit.
pub(super) fn write_answer(answer: &Answer, is_final: bool, order: ByteOrder, out: &mut Vec<u8>) {
    let size = |string: &[u8]| string.len() as u32 + 1;
    write_words([VERSION, if is_final { 1 } else { u32::MAX }], order, out);
    match answer {
        Answer::User(user) => {
            let strings = [user.name, user.password, user.gecos, user.home, user.shell];
            let [name, password, gecos, home, shell] = strings.map(size);
            let words = [name, password, user.uid, user.gid, gecos, home, shell];
            write_words(words, order, out);
            write_strings(&strings, out);
        }
        Answer::Group(group) => {
            let [name, password] = [group.name, group.password].map(size);
            let count = group.members.len() as u32;
            write_words([name, password, group.gid, count], order, out);
            write_words(group.members.iter().copied().map(size), order, out);
            write_strings(&[group.name, group.password], out);
            write_strings(&group.members, out);
        }
        Answer::Gids(gids) => {
            write_words([gids.len() as u32], order, out);
            write_words(gids.iter().copied(), order, out);
        }
    }
}

/// A miss has a whole header too, and musl checks its version.
pub(super) fn write_absent(key: Key, order: ByteOrder, out: &mut Vec<u8>) {
    let zeros = match key {
        Key::User(_) | Key::Uid(_) => 8,
        Key::Group(_) | Key::Gid(_) => 5,
        Key::GroupsOf(_) => 2,
    };
    write_words([VERSION], order, out);
    write_words(std::iter::repeat_n(0, zeros), order, out);
}

/// What goes with a map's descriptor.
pub(super) fn map_reply(database: Database, size: u64) -> Vec<u8> {
    [database.name().as_bytes(), b"\0", &size.to_ne_bytes()].concat()
}

fn write_words(words: impl IntoIterator<Item = u32>, order: ByteOrder, out: &mut Vec<u8>) {
    for word in words {
        out.extend_from_slice(&order.convert(word).to_ne_bytes());
    }
}

fn write_strings(strings: &[&[u8]], out: &mut Vec<u8>) {
    for string in strings {
        out.extend_from_slice(string);
        out.push(0);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn request(words: [u32; 3], order: ByteOrder, key: &[u8]) -> Vec<u8> {
        let mut bytes = Vec::new();
        write_words(words, order, &mut bytes);
        [&bytes, key].concat()
    }

    fn orders() -> impl Strategy<Value = ByteOrder> {
        prop_oneof![Just(ByteOrder::Native), Just(ByteOrder::Swapped)]
    }

    #[test]
    fn keys_that_libc_never_sends_are_refused() {
        let requests: [([u32; 3], &[u8]); 9] = [
            ([2, 0, 0], b""),
            ([2, 0, 3], b"ana"),
            ([2, 2, 4], b"a\0b\0"),
            ([2, 1, 1], b"\0"),
            ([2, 1, 3], b"-1\0"),
            ([2, 3, 4], b"12x\0"),
            ([2, 3, 11], b"4294967296\0"),
            ([3, 0, 1], b"\0"),
            ([2, 0, 1025], b""),
        ];
        for (header, key) in requests {
            let bytes = request(header, ByteOrder::Native, key);
            assert_eq!(parse(&bytes), Err(Malformed), "{header:?} {key:?}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_lookup_is_read_once_all_of_it_has_arrived(
            name in prop::collection::vec(1..=u8::MAX, 0..MAX_KEY), id: u32, order in orders(),
        ) {
            for key in [Key::User(&name), Key::Uid(id), Key::Group(&name), Key::Gid(id), Key::GroupsOf(&name)] {
                let mut text = Vec::new();
                let code = write_key(key, &mut text);
                let bytes = request([VERSION, code.into(), text.len() as u32], order, &text);
                prop_assert_eq!(parse(&bytes), Ok(Some(Request::Lookup(key, order))));
                prop_assert!((0..bytes.len()).all(|cut| parse(&bytes[..cut]) == Ok(None)));
            }
        }

        #[test]
        fn any_bytes_get_a_result_that_later_bytes_do_not_change(
            words in (1..4u32, prop_oneof![0..24u32, any::<u32>()], prop_oneof![0..8u32, 0..1100u32, any::<u32>()]),
            order in orders(),
            rest in prop::collection::vec(prop_oneof![Just(0), b'0'..=b'9', any::<u8>()], MAX_KEY),
            cut in 0..MAX_REQUEST,
        ) {
            let bytes = request(words.into(), order, &rest);
            prop_assert_ne!(parse(&bytes), Ok(None));
            prop_assert!([Ok(None), parse(&bytes)].contains(&parse(&bytes[..cut])));
        }
    }
}
