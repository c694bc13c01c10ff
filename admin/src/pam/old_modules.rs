//! What the old modules do to logins on this node now. Each message has its cure after a semicolon.

use nsswarm_host::access::bypass::{self, End};
use nsswarm_proto::old_tool::OldTool;

use super::Stacks;
use super::record::{Entry, Record};

/// Says why, for each bypass in the stacks that has ended.
pub fn ended_bypasses(stacks: &Stacks) -> Vec<String> {
    let mut ended = Vec::new();
    for tool in OldTool::ALL.into_iter().filter(|&tool| stacks.cover(tool)) {
        let (name, module) = (tool.name(), tool.module());
        let cause = match bypass::end(tool) {
            None => continue,
            Some(End::SettingsChanged) => format!(
                "the access settings of {name} are not those that `enable` compared; \
                 put any new rule under [access] too, and run `nsswarm reload` and `nsswarm enable`"
            ),
            Some(End::BindRefused) => {
                "the directory refuses nsswarm's bind; where the directory is read, \
                 mend bind_password_file or the keytab, and run `nsswarm reload`"
                    .to_owned()
            }
        };
        ended.push(format!(
            "the bypass of {module} has ended, so each login needs {name} and waits for the network: {cause}"
        ));
    }
    ended
}

/// The tools whose consent a directory user needs besides ours.
pub fn deciding(stacks: &Stacks) -> Vec<OldTool> {
    let record = Record::load();
    let decides = |&tool: &OldTool| {
        if stacks.cover(tool) {
            return bypass::end(tool).is_some();
        }
        let has_rules = matches!(record.0.get(&tool), Some(Entry::Rules(_)));
        stacks.name_in_own_lines(tool.module()) || (has_rules && stacks.name(tool.module()))
    };
    OldTool::ALL.into_iter().filter(decides).collect()
}

/// Names each old module that decides, and cannot admit anybody.
pub fn lock_outs(stacks: &Stacks) -> Vec<String> {
    const REFUSED: &str = "so every directory user is refused";
    let mut messages = Vec::new();
    for tool in deciding(stacks) {
        let (name, module) = (tool.name(), tool.module());
        if !bypass::is_installed(tool) {
            messages.push(format!(
                "{module} decides and is not installed, {REFUSED}; install it again, or run `nsswarm enable`"
            ));
        } else if !bypass::is_running(tool) {
            messages.push(format!(
                "{module} decides and {name} is not running, {REFUSED}; start {name}"
            ));
        }
    }
    messages
}
