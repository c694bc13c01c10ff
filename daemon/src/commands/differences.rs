//! Prints what a comparison with the old tool found, for `verify` and `enable`.

use std::io;

use nsswarm_admin::verify::{Cause, Difference, Summary};

/// How many cases are shown of a difference that is harmless.
const EXAMPLES: usize = 3;

/// Prints the differences under their causes, and at most `most` under each.
pub(super) fn print(summary: &Summary, most: usize) -> io::Result<()> {
    print_under_causes(summary, "Harmless", &summary.kept, EXAMPLES)?;
    print_under_causes(summary, "Different", &summary.differences, most)?;
    for note in &summary.not_compared {
        say!("Note: {note}.");
    }
    Ok(())
}

fn print_under_causes(
    summary: &Summary,
    label: &str,
    differences: &[Difference],
    most: usize,
) -> io::Result<()> {
    let mut groups: Vec<(_, Vec<&Difference>)> = Vec::new();
    for difference in differences {
        let heading = match (difference.cause, difference.reason) {
            (Some(Cause { cause, cure }), _) => (label, format!("{cause}; {cure}")),
            (None, reason) => (
                "Kept on purpose",
                reason.map_or("", |it| it.explanation()).to_owned(),
            ),
        };
        match groups.iter_mut().find(|(own, _)| *own == heading) {
            Some((_, cases)) => cases.push(difference),
            None => groups.push((heading, vec![difference])),
        }
    }
    for ((label, cause), cases) in groups {
        say!("{label} ({}): {cause}.", cases.len());
        for case in cases.iter().take(most) {
            let line = case.describe(&summary.against);
            match most {
                usize::MAX => say!("  {line}"),
                _ => say!("  {line:.300}"),
            }
        }
    }
    Ok(())
}

/// What was compared, as in `3 users, their group lists and 2 groups with sss`.
pub(super) fn compared(summary: &Summary) -> String {
    let mut parts = vec![counted(summary.users, "user"), "their group lists".into()];
    if !summary.services.is_empty() {
        parts.push(format!(
            "their logins through {}",
            counted(summary.services.len(), "PAM service")
        ));
    }
    if summary.compared_keys {
        parts.push("their SSH keys".into());
    }
    parts.push(counted(summary.groups, "group"));
    for (count, what) in [
        (summary.netgroups, "netgroup"),
        (summary.automount_lines, "automount line"),
        (summary.sudo_users, "sudo listing"),
        (summary.subid_users, "subid listing"),
    ] {
        if count > 0 {
            parts.push(counted(count, what));
        }
    }
    let last = parts.pop().unwrap_or_default();
    format!("{} and {last} with {}", parts.join(", "), summary.against)
}

/// As in `1 group` and `2 groups`.
pub(super) fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
