//! Our lines, and how they go into the text of a PAM file and out again. Nothing here does I/O.

use anyhow::{bail, ensure};

use super::line::{self, Action, Call, Line, Phase, ReturnCode};
use super::{MODULE, Plan, Treatment};

/// The comment that ends each of our lines, by which they are found again.
const TAG: &str = "# nsswarm";

/// One of our lines, without its phase.
fn tagged(control: &str, module: &str) -> String {
    format!("[{control}]\t{module} {TAG}")
}

/// The account lines that decide. They come first, since pam_unix and others may end the stack with
/// a success. They can only refuse: whom they admit, the rest of the stack judges as before.
///
/// `account_lines` are those of the stack that they go into.
pub(super) fn decision(account_lines: &[Line], plan: &Plan) -> Vec<String> {
    let mut second_opinions = Vec::new();
    for call in account_lines.iter().filter_map(Line::call) {
        if matches!(plan.treatment_of(call.module()), Treatment::Decides(_)) {
            second_opinions.push(strict_copy(call));
        }
    }
    let count = second_opinions.len();
    let for_others = if count == 0 {
        "ignore".to_owned()
    } else {
        count.to_string()
    };
    // Local accounts pass over our module, so that they get in even if it is missing.
    let mut lines = vec![
        tagged(
            &format!("success={} default=ignore", count + 1),
            "pam_localuser.so",
        ),
        tagged(
            &format!("success=ignore ignore={for_others} default=die"),
            MODULE,
        ),
    ];
    lines.extend(second_opinions);
    lines
}

/// Calls an old module so that all but its consent refuses. Its own line, further down, forces a
/// change of password.
fn strict_copy(call: &Call) -> String {
    let mut words = vec![call.path.as_str()];
    // Below its minimum_uid, pam_ldap calls every user unknown.
    words.extend(
        call.arguments
            .iter()
            .map(String::as_str)
            .filter(|word| !word.starts_with("minimum_uid=")),
    );
    tagged(
        "success=ignore new_authtok_reqd=ignore default=die",
        &words.join(" "),
    )
}

/// The auth line that marks a login, which then bypasses nothing.
pub(super) fn mark() -> String {
    tagged("default=ignore", MODULE)
}

/// The account or session line that passes over the next `count` lines, which are an old module's.
pub(super) fn bypass(count: usize) -> String {
    tagged(
        &format!("success={count} default=ignore"),
        &format!("{MODULE} bypass"),
    )
}

/// A line that does nothing.
pub(super) fn padding() -> String {
    tagged("default=ignore", "pam_permit.so")
}

/// A PAM file that holds whole stacks, such as RHEL's system-auth, with our lines. Its other lines
/// keep every byte.
pub(crate) fn enabled(text: &str, plan: &Plan) -> anyhow::Result<String> {
    let text = String::from_utf8_lossy(&disabled(text.as_bytes())).into_owned();
    // Each is the index of the line that it goes above, and its text.
    let mut additions = Vec::new();

    let account_lines = line::parse(&text, Phase::Account);
    if let Some(first) = account_lines.first() {
        for line in decision(&account_lines, plan) {
            additions.push((first.index, format!("account\t{line}\n")));
        }
    }
    let mut has_bypass = false;
    for phase in [Phase::Account, Phase::Session] {
        let lines = line::parse(&text, phase);
        for (position, line) in lines.iter().enumerate() {
            let Some(call) = line.call() else { continue };
            if *plan.treatment_of(call.module()) == Treatment::Bypassed {
                check_bypass(line, call, &lines[..position])?;
                additions.push((line.index, format!("{phase}\t{}\n", bypass(1))));
                has_bypass = true;
            }
        }
    }
    if has_bypass && let Some(first) = line::parse(&text, Phase::Auth).first() {
        additions.push((first.index, format!("auth\t{}\n", mark())));
    }

    let mut result = String::new();
    for (index, line) in text.split_inclusive('\n').enumerate() {
        for (_, addition) in additions.iter().filter(|(above, _)| *above == index) {
            result += addition;
        }
        result += line;
    }
    Ok(result)
}

/// Fails unless the stack means the same with a line above this one that may pass over it.
fn check_bypass(line: &Line, call: &Call, earlier: &[Line]) -> anyhow::Result<()> {
    let number = line.index + 1;
    ensure!(
        matches!(
            call.control.action(ReturnCode::Success),
            Action::Ok | Action::Ignore
        ),
        "line {number} lets {} end the stack or jump",
        call.module()
    );
    for (between, other) in earlier.iter().rev().enumerate() {
        if other
            .call()
            .is_some_and(|other| other.control.longest_jump() > between)
        {
            bail!(
                "line {} jumps over line {number}, which calls {}",
                other.index + 1,
                call.module()
            );
        }
    }
    Ok(())
}

/// A PAM file without our lines.
pub(crate) fn disabled(text: &[u8]) -> Vec<u8> {
    let lines = text.split_inclusive(|&byte| byte == b'\n');
    lines
        .filter(|line| !is_ours(line))
        .flatten()
        .copied()
        .collect()
}

fn is_ours(line: &[u8]) -> bool {
    let line = line.trim_ascii();
    !line.starts_with(b"#") && line.ends_with(TAG.as_bytes())
}

/// Our lines in a PAM file, with single spaces between their words.
pub fn own_lines(text: &str) -> Vec<String> {
    let own = text.lines().filter(|line| is_ours(line.as_bytes()));
    own.map(|line| line.split_whitespace().collect::<Vec<_>>().join(" "))
        .collect()
}
