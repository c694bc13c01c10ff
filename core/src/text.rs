//! Text that comes from outside, and text that goes to a terminal or a log.

use std::fmt::Write;
use std::io::Read;

use encoding_rs_io::DecodeReaderBytesBuilder;
use nsswarm_proto::name::{MAX_NAME, fold};

/// A file's bytes without a byte-order mark, and with UTF-16 as UTF-8. All other bytes stay as they
/// are, since a name in a passwd file may be in any encoding.
pub fn without_bom(bytes: &[u8]) -> Vec<u8> {
    let mut text = Vec::with_capacity(bytes.len());
    DecodeReaderBytesBuilder::new()
        .utf8_passthru(true)
        .strip_bom(true)
        .build(bytes)
        .read_to_end(&mut text)
        .expect("reading from memory cannot fail");
    text
}

/// As [`without_bom`], for a file of lines. If carriage returns alone end them, they become line
/// feeds.
pub fn decode(bytes: &[u8]) -> Vec<u8> {
    let mut text = without_bom(bytes);
    if !text.contains(&b'\n') {
        for byte in text.iter_mut().filter(|byte| **byte == b'\r') {
            *byte = b'\n';
        }
    }
    text
}

/// As [`decode`], for a file of account names. It refuses damaged UTF-16, since the replacement
/// character could make two names one. The error continues a sentence about the file.
pub fn decode_names(bytes: &[u8]) -> Result<Vec<u8>, String> {
    let text = decode(bytes);
    let replacement = "\u{fffd}".as_bytes();
    let is_damaged = |line: &[u8]| line.windows(3).any(|window| window == replacement);
    let is_verbatim = bytes.ends_with(&text);
    if !is_verbatim && let Some(index) = text.split(|&byte| byte == b'\n').position(is_damaged) {
        let line = index + 1;
        return Err(format!(
            "line {line} has a damaged character; mend it, and save the file as UTF-8"
        ));
    }
    Ok(text)
}

/// Whether two names are the same once case is folded as in a snapshot.
pub fn is_same_name(one: &[u8], other: &[u8]) -> bool {
    if one.is_ascii() && other.is_ascii() {
        return one.eq_ignore_ascii_case(other);
    }
    let [buffer, other_buffer] = &mut [[0; MAX_NAME]; 2];
    match (fold(one, buffer), fold(other, other_buffer)) {
        (Some(one), Some(other)) => one == other,
        _ => one == other,
    }
}

/// A value without the spaces that LDAP's matching rules ignore (RFC 4518, section 2.6.1): those at
/// its ends, and all but one of each run. `None` if it has no such space, or nothing else.
pub fn squeezed(value: &[u8]) -> Option<Vec<u8>> {
    let words = || value.split(|&byte| byte == b' ');
    if !words().any(<[u8]>::is_empty) {
        return None;
    }
    let words = Vec::from_iter(words().filter(|word| !word.is_empty()));
    (!words.is_empty()).then(|| words.join(&b' '))
}

/// Bytes from a directory or a caller, with control characters and invalid UTF-8 escaped.
pub fn printable(bytes: impl AsRef<[u8]>) -> String {
    let mut text = String::new();
    for chunk in bytes.as_ref().utf8_chunks() {
        for letter in chunk.valid().chars() {
            if letter.is_control() {
                text.extend(letter.escape_default())
            } else {
                text.push(letter)
            }
        }
        for byte in chunk.invalid() {
            let _ = write!(text, "\\x{byte:02x}");
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn byte_order_marks_are_understood() {
        for (mark, text) in [
            (&b"\xEF\xBB\xBF"[..], &b"ab"[..]),
            (b"\xFF\xFE", b"a\0b\0"),
            (b"\xFE\xFF", b"\0a\0b"),
            (b"", b"ab"),
        ] {
            assert_eq!(decode(&[mark, text].concat()), b"ab");
            assert_eq!(decode(mark), b"");
        }
    }

    #[test]
    fn latin_1_bytes_stay_as_they_are() {
        assert_eq!(decode(b"jos\xE9\n"), b"jos\xE9\n");
        assert_eq!(decode(b"\xEF\xBB\xBFjos\xE9\n"), b"jos\xE9\n");
    }

    #[test]
    fn a_carriage_return_ends_a_line_only_where_no_line_feed_does() {
        assert_eq!(decode(b"a\rb\r"), b"a\nb\n");
        assert_eq!(decode(b"a\rb\r\n"), b"a\rb\r\n");
    }

    #[test]
    fn damaged_utf_16_cannot_make_two_names_one() {
        let error = decode_names(b"\xFF\xFEa\0\n\0b\0\x00\xD8\n\0").unwrap_err();
        assert!(error.starts_with("line 2 has a damaged"), "{error}");
        let verbatim = "a\u{fffd}\n".as_bytes();
        assert_eq!(decode_names(verbatim).as_deref(), Ok(verbatim));
    }

    #[test]
    fn names_are_the_same_only_if_they_fold_alike() {
        assert!(is_same_name("ΟΔΟΣ".as_bytes(), "οδοσ".as_bytes()));
        assert!(is_same_name(b"JOS\xE9", b"jos\xE9"));
        assert!(!is_same_name(b"jos\xE9", b"jos\xE8"));
    }

    #[test]
    fn control_characters_never_reach_a_terminal() {
        let text = printable(b"a\n\x1b[2J\xE9 \xD0\xB6");
        assert_eq!(text, "a\\n\\u{1b}[2J\\xe9 ж");
    }
}
