//! What the old modules do to logins on this node now. Each message has its cure after a semicolon.

use nsswarm_host::access::bypass::{self, End};
use nsswarm_proto::old_tool::{OldTool, PAM_MODULES};

use super::Stacks;
use super::record::{OldToolStates, ToolState};

/// Says why, for each bypass in the stacks that has ended.
pub fn ended_bypasses(stacks: &Stacks) -> Vec<String> {
    let mut ended = Vec::new();
    for (tool, module) in PAM_MODULES {
        if !stacks.has_covers_line(tool) {
            continue;
        }
        let name = tool.name();
        let cause = match bypass::why_ended(tool) {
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

/// The tools whose consent a directory user needs besides ours, each with its module.
pub fn deciding(stacks: &Stacks) -> Vec<(OldTool, &'static str)> {
    let record = OldToolStates::load();
    let decides = |&(tool, module): &(OldTool, &str)| {
        if stacks.has_covers_line(tool) {
            return bypass::why_ended(tool).is_some();
        }
        let has_rules = matches!(record.0.get(&tool), Some(ToolState::Rules(_)));
        stacks.has_module_in_our_lines(module) || (has_rules && stacks.has_module(module))
    };
    PAM_MODULES.into_iter().filter(decides).collect()
}

/// Names each old module that decides, and cannot admit anybody.
pub fn lock_outs(stacks: &Stacks) -> Vec<String> {
    const REFUSED: &str = "so every directory user is refused";
    let mut messages = Vec::new();
    for (tool, module) in deciding(stacks) {
        let name = tool.name();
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
