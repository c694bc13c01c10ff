//! Our lines, and how they go into the text of a PAM file and out again. Nothing here does I/O.

use anyhow::bail;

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
/// `stack` is the text of the file that they go into.
pub(super) fn decision(stack: &str, plan: &Plan) -> Vec<String> {
    let mut second_opinions = Vec::new();
    for (_, line) in line::parse(stack, Phase::Account) {
        if let Line::Call(call) = line
            && let Treatment::Decides(_) = plan.treatment(call.module())
        {
            second_opinions.push(strict_copy(call));
        }
    }
    let count = second_opinions.len();
    let for_others = match count {
        0 => "ignore".to_owned(),
        _ => count.to_string(),
    };
    // Local accounts pass over our module, so that they get in even if it is missing.
    let for_local = format!("success={} default=ignore", count + 1);
    let ours = format!("success=ignore ignore={for_others} default=die");
    let lines = [
        tagged(&for_local, "pam_localuser.so"),
        tagged(&ours, MODULE),
    ];
    lines.into_iter().chain(second_opinions).collect()
}

/// Calls an old module so that all but its consent refuses. Its own line, further down, forces a
/// change of password.
fn strict_copy(call: Call) -> String {
    let mut words = call.arguments;
    // Below its minimum_uid, pam_ldap calls every user unknown.
    words.retain(|word| !word.starts_with("minimum_uid="));
    words.insert(0, call.path);
    let control = "success=ignore new_authtok_reqd=ignore default=die";
    tagged(control, &words.join(" "))
}

/// The auth line that marks a login, which then bypasses nothing.
pub(super) fn mark() -> String {
    tagged("default=ignore", MODULE)
}

/// The account or session line that passes over the next `count` lines, which are an old module's.
pub(super) fn bypass(count: usize) -> String {
    let control = format!("success={count} default=ignore");
    tagged(&control, &format!("{MODULE} bypass"))
}

/// A line that does nothing.
pub(super) fn padding() -> String {
    tagged("default=ignore", "pam_permit.so")
}

/// A PAM file that holds whole stacks, such as RHEL's system-auth, with our lines. Its other lines
/// keep every byte.
pub(crate) fn enabled(text: &str, plan: &Plan) -> anyhow::Result<String> {
    let text = String::from_utf8_lossy(&disabled(text.as_bytes())).into_owned();
    let lines: Vec<&str> = text.split_inclusive('\n').collect();
    // What goes above each line.
    let mut additions = vec![String::new(); lines.len()];

    if let Some(&(first, _)) = line::parse(&text, Phase::Account).first() {
        for line in decision(&text, plan) {
            additions[first] += &format!("account\t{line}\n");
        }
    }
    let mut has_bypass = false;
    for phase in [Phase::Account, Phase::Session] {
        let lines = line::parse(&text, phase);
        for (position, (index, line)) in lines.iter().enumerate() {
            let Line::Call(call) = line else { continue };
            if *plan.treatment(call.module()) == Treatment::Bypassed {
                check_bypass(index + 1, call, &lines[..position])?;
                additions[*index] += &format!("{phase}\t{}\n", bypass(1));
                has_bypass = true;
            }
        }
    }
    if has_bypass && let Some(&(first, _)) = line::parse(&text, Phase::Auth).first() {
        additions[first] += &format!("auth\t{}\n", mark());
    }
    let pairs = additions.into_iter().zip(lines);
    Ok(pairs.map(|(addition, line)| addition + line).collect())
}

/// Fails unless the stack means the same with a line that may pass over the line `number`.
fn check_bypass(number: usize, call: &Call, earlier: &[(usize, Line)]) -> anyhow::Result<()> {
    let module = call.module();
    if ![Action::Ok, Action::Ignore].contains(&call.action(ReturnCode::Success)) {
        bail!("line {number} lets {module} end the stack or jump");
    }
    for (between, (index, other)) in earlier.iter().rev().enumerate() {
        if matches!(other, Line::Call(other) if other.jumps_beyond(between)) {
            let other = index + 1;
            bail!("line {other} jumps over line {number}, which calls {module}");
        }
    }
    Ok(())
}

/// A PAM file without our lines.
pub(crate) fn disabled(text: &[u8]) -> Vec<u8> {
    let lines = text.split_inclusive(|&byte| byte == b'\n');
    Vec::from_iter(lines.filter(|line| !is_ours(line))).concat()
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
