//! Our lines, and how they go into the text of a PAM file and out again. Nothing here does I/O.

use nsswarm_proto::old_tool::OldTool;

use super::line::{self, Action, Call, Line, Phase, ReturnCode};
use super::{MODULE, MUST_RESOLVE, Plan, Treatment};

/// The comment that ends each of our lines, by which they are found again.
const TAG: &str = "# nsswarm";

/// One of our lines, without its phase.
fn tagged(control: &str, module: &str) -> String {
    format!("[{control}]\t{module} {TAG}")
}

/// The account lines that decide. They come first, since pam_unix and others may end the stack with
/// a success. They can only refuse: whom they admit, the rest of the stack judges as before.
///
/// Each of the `old` lines gets a strict copy. That of a bypassed module counts only once the bypass
/// has ended. With `must_resolve`, a name that resolves nowhere is refused.
fn decision(old: &[&Call], must_resolve: bool, plan: &Plan) -> Vec<String> {
    let mut second_opinions = Vec::new();
    for call in old {
        match (
            plan.treatment(call.module()),
            OldTool::of_pam_module(call.module()),
        ) {
            (Treatment::Bypassed, Some(tool)) => {
                let ours = format!("{} covers={}", plan.module(), tool.name());
                second_opinions
                    .extend([tagged("success=1 default=ignore", &ours), strict_copy(call)]);
            }
            (Treatment::Decides(_), _) => second_opinions.push(strict_copy(call)),
            _ => {}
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
    let mut module = plan.module().to_owned();
    if must_resolve {
        module += &format!(" {MUST_RESOLVE}");
    }
    let lines = [
        tagged(&for_local, "pam_localuser.so"),
        tagged(&ours, &module),
    ];
    lines.into_iter().chain(second_opinions).collect()
}

/// The lines that decide in a file with this text, which holds a whole account phase.
pub(super) fn decision_for(text: &str, plan: &Plan) -> Vec<String> {
    let mut calls = calls(text, Phase::Account);
    calls.retain(|call| !call.is_ours);
    let has_unix = calls.iter().any(|call| call.module() == "pam_unix.so");
    let is_old = |call: &Call| plan.touches(call.module());
    // pam_unix refuses such a name by itself.
    let must_resolve = !has_unix && calls.iter().any(is_old);
    decision(&Vec::from_iter(&calls), must_resolve, plan)
}

fn calls(text: &str, phase: Phase) -> Vec<Call> {
    let mut calls = Vec::new();
    for (_, line) in line::parse(text, phase) {
        if let Line::Call(call) = line {
            calls.push(call);
        }
    }
    calls
}

/// Calls an old module so that all but its consent refuses. Its own line, further down, forces a
/// change of password.
pub(super) fn strict_copy(call: &Call) -> String {
    let mut words = call.arguments.clone();
    // Below its minimum_uid, pam_ldap calls every user unknown.
    words.retain(|word| !word.starts_with("minimum_uid="));
    words.insert(0, call.path.clone());
    let control = "success=ignore new_authtok_reqd=ignore default=die";
    tagged(control, &words.join(" "))
}

/// The auth line that marks a login, which then bypasses nothing.
pub(super) fn mark(plan: &Plan) -> String {
    tagged("default=ignore", plan.module())
}

/// The account or session line that passes over the next `count` lines, which are an old module's.
pub(super) fn bypass(count: usize, plan: &Plan) -> String {
    bypass_by(&count.to_string(), plan)
}

/// The bypass for one line, for the admin to place. It has no tag, since `enable` would take it out
/// from under the jump that counts it.
pub(super) fn bypass_by_hand(call: &Call, plan: &Plan) -> Option<String> {
    let action = match call.action(ReturnCode::Success) {
        Action::Ok | Action::Ignore => Action::Jump(1),
        Action::Jump(count) => Action::Jump(count + 1),
        Action::Done => Action::Done,
        Action::Bad | Action::Die | Action::Reset => return None,
    };
    Some(format!(
        "[success={action} default=ignore] {} bypass",
        plan.module()
    ))
}

fn bypass_by(action: &str, plan: &Plan) -> String {
    let control = format!("success={action} default=ignore");
    tagged(&control, &format!("{} bypass", plan.module()))
}

/// A line that does nothing.
pub(super) fn padding() -> String {
    tagged("default=ignore", "pam_permit.so")
}

/// A PAM file that holds whole stacks, such as RHEL's system-auth, with our lines. Its other lines
/// keep every byte.
pub fn enabled(text: &str, plan: &Plan) -> String {
    let text = with_bypasses(&without_own_lines(text), plan);
    at_top(&text, Phase::Account, &decision_for(&text, plan))
}

/// A file with the lines that decide. See `decision` for the arguments.
pub(super) fn with_decision(text: &str, old: &[&Call], must_resolve: bool, plan: &Plan) -> String {
    at_top(text, Phase::Account, &decision(old, must_resolve, plan))
}

/// A file with lines above its first of a phase. One that has none stays as it is.
fn at_top(text: &str, phase: Phase, added: &[String]) -> String {
    let mut lines = Vec::from_iter(text.split_inclusive('\n').map(String::from));
    if let Some(&(first, _)) = line::parse(text, phase).first() {
        lines.splice(
            first..first,
            added.iter().map(|line| format!("{phase}\t{line}\n")),
        );
    }
    lines.concat()
}

/// A file in which logins pass over each old module that they may, and a login by password is
/// marked. A line that another jumps over gets no bypass, since the jump would land elsewhere.
pub(super) fn with_bypasses(text: &str, plan: &Plan) -> String {
    let is_bypassed = |call: &Call| *plan.treatment(call.module()) == Treatment::Bypassed;
    let mut lines = Vec::from_iter(text.split_inclusive('\n').map(String::from));
    let mut needs_mark = calls(text, Phase::Auth).iter().any(is_bypassed);
    for phase in [Phase::Account, Phase::Session] {
        let calls = calls(text, phase);
        // The admin has placed a bypass by hand.
        if calls
            .iter()
            .any(|call| call.module() == MODULE && call.is_bypass())
        {
            continue;
        }
        let has_other_success = calls.iter().any(|call| {
            let is_usual = ["pam_unix.so", "pam_permit.so"].contains(&call.module());
            is_usual && call.action(ReturnCode::Success) == Action::Ok
        });
        let parsed = line::parse(text, phase);
        for (position, (index, line)) in parsed.iter().enumerate() {
            let Line::Call(call) = line else { continue };
            if !is_bypassed(call) || is_jumped_over(&parsed[..position]) {
                continue;
            }
            // The bypass does what the old module's success would. A jump is no success to libpam.
            let added = match call.action(ReturnCode::Success) {
                Action::Ok if !has_other_success => vec![bypass_by("ok", plan), bypass(1, plan)],
                Action::Ok | Action::Ignore => vec![bypass(1, plan)],
                Action::Jump(count) => vec![bypass(count + 1, plan)],
                Action::Done => vec![bypass_by("done", plan)],
                Action::Bad | Action::Die | Action::Reset => continue,
            };
            let added = added.iter().map(|line| format!("{phase}\t{line}\n"));
            lines[*index].insert_str(0, &String::from_iter(added));
            needs_mark = true;
        }
    }
    let marks = Vec::from_iter(needs_mark.then(|| mark(plan)));
    at_top(&lines.concat(), Phase::Auth, &marks)
}

/// Whether one of the `earlier` lines may pass over the line that follows them.
fn is_jumped_over(earlier: &[(usize, Line)]) -> bool {
    let mut nearest_first = earlier.iter().rev().enumerate();
    nearest_first
        .any(|(between, (_, line))| matches!(line, Line::Call(call) if call.jumps_beyond(between)))
}

pub(super) fn without_own_lines(text: &str) -> String {
    String::from_utf8_lossy(&disabled(text.as_bytes())).into_owned()
}

/// A PAM file without our lines.
pub(crate) fn disabled(text: &[u8]) -> Vec<u8> {
    let lines = text.split_inclusive(|&byte| byte == b'\n');
    Vec::from_iter(lines.filter(|line| !is_ours(line))).concat()
}

pub(crate) fn is_ours(line: &[u8]) -> bool {
    let line = line.trim_ascii();
    !line.starts_with(b"#") && line.ends_with(TAG.as_bytes())
}

/// Our lines in a PAM file, with single spaces between their words.
pub fn own_lines(text: &str) -> Vec<String> {
    let own = text.lines().filter(|line| is_ours(line.as_bytes()));
    own.map(|line| line.split_whitespace().collect::<Vec<_>>().join(" "))
        .collect()
}

/// The lines that go, each after `-`, and those that come, each after `+`.
pub(super) fn differences(old: &[String], new: &[String]) -> Vec<String> {
    let mut changes = Vec::new();
    for (sign, lines, others) in [('-', old, new), ('+', new, old)] {
        let differing = lines.iter().filter(|line| !others.contains(line));
        changes.extend(differing.map(|line| format!("{sign} {line}")));
    }
    changes
}
