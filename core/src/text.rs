//! Text that comes from outside, and text that goes to a terminal or a log.

use std::borrow::Cow;
use std::fmt::Write;
use std::io::Read;

use encoding_rs::Encoding;
use encoding_rs_io::DecodeReaderBytesBuilder;

/// A file of lines, without a byte-order mark. If carriage returns alone end its lines, they become line feeds.
pub fn decode(bytes: &[u8]) -> Cow<'_, [u8]> {
    let text = unmarked(bytes);
    if text.contains(&b'\n') {
        return text;
    }
    text.iter()
        .map(|&byte| if byte == b'\r' { b'\n' } else { byte })
        .collect()
}

/// The bytes without a byte-order mark. UTF-16, as Windows saves it, becomes UTF-8. All other bytes stay as they are,
/// since a name in a passwd file may be in any encoding.
pub fn unmarked(bytes: &[u8]) -> Cow<'_, [u8]> {
    if Encoding::for_bom(bytes).is_none() {
        return Cow::Borrowed(bytes);
    }
    let mut text = Vec::with_capacity(bytes.len());
    DecodeReaderBytesBuilder::new()
        .utf8_passthru(true)
        .strip_bom(true)
        .build(bytes)
        .read_to_end(&mut text)
        .expect("reading from memory cannot fail");
    Cow::Owned(text)
}

/// Whether two names are the same once case is folded.
pub fn is_same_name(one: &[u8], other: &[u8]) -> bool {
    if one.is_ascii() || other.is_ascii() {
        return one.eq_ignore_ascii_case(other);
    }
    match (str::from_utf8(one), str::from_utf8(other)) {
        (Ok(one), Ok(other)) => one.to_lowercase() == other.to_lowercase(),
        _ => one.eq_ignore_ascii_case(other),
    }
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
        for bytes in [
            &b"\xEF\xBB\xBFab"[..],
            b"\xFF\xFEa\0b\0",
            b"\xFE\xFF\0a\0b",
            b"ab",
        ] {
            assert_eq!(&*decode(bytes), b"ab");
        }
    }

    #[test]
    fn latin_1_bytes_stay_as_they_are() {
        assert_eq!(&*decode(b"jos\xE9\n"), b"jos\xE9\n");
        assert_eq!(&*decode(b"\xEF\xBB\xBFjos\xE9\n"), b"jos\xE9\n");
    }

    #[test]
    fn a_file_of_only_a_mark_is_empty() {
        for bytes in [&b"\xEF\xBB\xBF"[..], b"\xFF\xFE", b"\xFE\xFF"] {
            assert_eq!(&*decode(bytes), b"");
        }
    }

    #[test]
    fn a_carriage_return_ends_a_line_only_where_no_line_feed_does() {
        assert_eq!(&*decode(b"a\rb\r"), b"a\nb\n");
        assert_eq!(&*decode(b"a\rb\r\n"), b"a\rb\r\n");
    }

    #[test]
    fn control_characters_never_reach_a_terminal() {
        assert_eq!(
            printable(b"a\n\x1b[2J\xE9 \xD0\xB6"),
            "a\\n\\u{1b}[2J\\xe9 ж"
        );
    }
}
