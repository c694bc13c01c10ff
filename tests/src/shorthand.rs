//! Short forms that several suites use, all on the sandbox's own host.

use std::fs;

use crate::Host;

/// Runs `nsswarm` with the words of `arguments`, and gives what it printed. It must exit with `code`.
#[track_caller]
pub fn nsswarm(arguments: &str, code: i32) -> String {
    Host::local().nsswarm_exits(arguments, code)
}

#[track_caller]
pub fn assert_has(text: impl ToString, part: &str) {
    let text = text.to_string();
    assert!(text.contains(part), "no {part:?} in:\n{text}");
}

#[track_caller]
pub fn read(path: &str) -> String {
    fs::read_to_string(path).expect(path)
}
