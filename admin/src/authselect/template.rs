//! Carries an edit of a generated file back into the template that generates it.
//!
//! A template's lines have conditions, such as `{include if "with-faillock"}`, which authselect
//! alone evaluates. So a generated line is matched with the template's lines by its subject: a
//! database, or a PAM phase and module.

use super::NSSWITCH;
use crate::pam::edit::is_ours;

/// `template`, which generates `old`, edited to generate `new`. `name` is the file's.
pub(crate) fn edited(name: &str, template: &str, old: &str, new: &str) -> String {
    let mut lines: Vec<String> = template.lines().map(String::from).collect();
    // Puts `added` in the place of the lines with the subjects `removed`. If there are none, they
    // go above the line with the subject `next`, or at the end.
    let mut replace = |removed: &[String], added: &[&str], next: Option<String>| {
        let is_next =
            |line: &String| !is_ours(line.as_bytes()) && Some(subject(name, line)) == next;
        let mut position = lines.iter().position(is_next).unwrap_or(lines.len());
        for (index, line) in lines.iter_mut().enumerate() {
            if removed.contains(&subject(name, line)) {
                // It stays as a comment, since authselect refuses a feature that no template
                // mentions.
                line.insert_str(0, "# ");
                position = index + 1;
            }
        }
        let added = added.iter().copied().map(String::from);
        lines.splice(position..position, added);
    };

    let new_lines: Vec<&str> = active_lines(new).collect();
    let mut rest = new_lines.as_slice();
    let mut removed = Vec::new();
    for line in active_lines(old) {
        if let Some(index) = rest.iter().position(|&new_line| new_line == line) {
            replace(&removed, &rest[..index], Some(subject(name, line)));
            removed.clear();
            rest = &rest[index + 1..];
        } else {
            removed.push(subject(name, line));
        }
    }
    replace(&removed, rest, None);
    lines.join("\n") + "\n"
}

/// Whether two texts of the file `name` differ only in layout and comments.
pub(crate) fn means_the_same(name: &str, one: &str, other: &str) -> bool {
    let words = |text| {
        let mut lines = Vec::new();
        for line in active_lines(text) {
            lines.push(line.split_whitespace().collect::<Vec<_>>());
        }
        // Before version 1.3, authselect puts the lines of user-nsswitch.conf after those of the
        // template.
        if name == NSSWITCH {
            lines.sort();
        }
        lines
    };
    words(one) == words(other)
}

/// The lines that are neither empty nor comments.
fn active_lines(text: &str) -> impl Iterator<Item = &str> {
    let lines = text.lines().map(str::trim);
    lines.filter(|line| !line.is_empty() && !line.starts_with('#'))
}

/// What a line of the file `name` is about, such as `passwd` or `account pam_sss.so`.
fn subject(name: &str, line: &str) -> String {
    if name == NSSWITCH {
        return line.split(':').next().unwrap_or(line).trim().to_owned();
    }
    let mut words = line.split_whitespace();
    let phase = words.next().unwrap_or_default();
    match words.find(|word| word.ends_with(".so")) {
        Some(module) => format!("{phase} {module}"),
        None => line.split_whitespace().collect::<Vec<_>>().join(" "),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_variant_of_a_changed_database_gives_way_and_the_others_keep_their_conditions() {
        let template = "group: files sss {exclude if \"merge\"}\n\
                        group: files [SUCCESS=merge] sss {include if \"merge\"}\n\
                        sudoers: files sss {include if \"sudo\"}\n";
        let new = "group: files warm\ninitgroups: files warm\n";
        assert_eq!(
            edited(NSSWITCH, template, "# Generated\ngroup: files sss\n", new),
            "# group: files sss {exclude if \"merge\"}\n\
             # group: files [SUCCESS=merge] sss {include if \"merge\"}\n\
             group: files warm\n\
             initgroups: files warm\n\
             sudoers: files sss {include if \"sudo\"}\n"
        );
    }

    #[test]
    fn a_database_that_the_template_lacks_is_added_to_it() {
        let old = "passwd: files\nshadow: files sss\n";
        let new = "passwd: files\nshadow: files warm\n";
        assert_eq!(edited(NSSWITCH, "passwd: files\n", old, new), new);
    }

    #[test]
    fn a_new_module_goes_straight_before_the_line_that_it_jumps_over() {
        let start = "auth sufficient pam_sss.so\naccount required pam_unix.so\n";
        let optional = "account required pam_access.so {include if \"access\"}\n";
        let ours = "account [success=1 default=ignore] pam_warm.so\n";
        let end = "account required pam_sss.so\n";
        let template = [start, optional, end].concat();
        let (old, new) = ([start, end].concat(), [start, ours, end].concat());
        let expected = [start, optional, ours, end].concat();
        assert_eq!(edited("system-auth", &template, &old, &new), expected);
    }

    #[test]
    fn the_order_of_lines_counts_only_in_a_pam_stack() {
        let commented = "a: x\n# note\nb:  y\n";
        assert!(means_the_same(NSSWITCH, commented, "b: y\na: x\n"));
        assert!(!means_the_same("system-auth", "a x\nb y\n", "b y\na x\n"));
    }
}
