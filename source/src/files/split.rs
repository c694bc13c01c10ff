//! Splits a file into lines, and a line into words. Blank lines and comments are passed over.

/// The lines of a file, without their line feeds, or the byte-order marks that `cat` leaves where
/// it has joined files.
fn raw_lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut start = 0;
    let ends = memchr::memchr_iter(b'\n', text).chain([text.len()]);
    ends.map(move |end| {
        let line = &text[start..end];
        start = end + 1;
        line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line)
    })
}

fn says_something(line: &[u8]) -> bool {
    !matches!(line, [] | [b'#', ..])
}

/// The lines with their numbers, without the spaces round them.
pub(crate) fn numbered(text: &[u8]) -> impl Iterator<Item = (usize, &[u8])> {
    let lines = raw_lines(text).map(<[u8]>::trim_ascii);
    (1..).zip(lines).filter(|(_, line)| says_something(line))
}

/// What stands between a line that ends in a backslash and the next one.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Glue {
    Space,
    /// A space only if one of the two lines has one there.
    AsWritten,
}

/// The lines, where each that ends in a backslash is joined with the next.
pub(crate) fn continued(text: &[u8], glue: Glue) -> impl Iterator<Item = Vec<u8>> {
    let mut lines = raw_lines(text).peekable();
    let joined = std::iter::from_fn(move || {
        lines.peek()?;
        let mut joined = Vec::new();
        for line in lines.by_ref() {
            let line = line.trim_ascii_end();
            let part = line.strip_suffix(b"\\").unwrap_or(line);
            let has_gap = joined.last().is_some_and(u8::is_ascii_whitespace)
                || part.trim_ascii_start() != part;
            joined.truncate(joined.trim_ascii_end().len());
            if !joined.is_empty() && (has_gap || glue == Glue::Space) {
                joined.push(b' ');
            }
            joined.extend_from_slice(part.trim_ascii_start());
            if part.len() == line.len() {
                break;
            }
        }
        Some(joined)
    });
    joined.filter(|line| says_something(line))
}

/// The first word, and the rest.
pub(crate) fn first_word(line: &[u8]) -> (&[u8], &[u8]) {
    let end = line.iter().position(u8::is_ascii_whitespace);
    let (word, rest) = line.split_at(end.unwrap_or(line.len()));
    (word, rest.trim_ascii())
}

/// The first word and the rest, where quotes or a backslash may put a space into that word.
pub(crate) fn quoted_word(line: &[u8]) -> (Vec<u8>, &[u8]) {
    let mut word = Vec::new();
    let mut is_quoted = false;
    let mut bytes = line.iter();
    while let Some(&byte) = bytes.next() {
        match byte {
            b'"' => is_quoted = !is_quoted,
            b'\\' => word.extend(bytes.next()),
            _ if byte.is_ascii_whitespace() && !is_quoted => break,
            _ => word.push(byte),
        }
    }
    (word, bytes.as_slice().trim_ascii())
}
