//! LDAP filters as the old tools take them, rewritten in the strict form of RFC 4515.

use nsswarm_core::ldap_filter::Filter;

/// One filter that demands all of `parts`, which may lack their outer parentheses.
pub fn all_of(parts: &[String]) -> String {
    let terms: Vec<String> = parts.iter().flat_map(|part| siblings(part)).collect();
    match &terms[..] {
        [only] => only.clone(),
        _ => format!("(&{})", terms.concat()),
    }
}

/// The terms that `filter` demands all of, however its `&` are nested.
pub fn demands(filter: &str) -> Vec<String> {
    let mut demanded = Vec::new();
    let mut pending = siblings(filter);
    pending.reverse();
    while let Some(term) = pending.pop() {
        let inner = term
            .strip_prefix("(&")
            .and_then(|rest| rest.strip_suffix(')'));
        match inner {
            Some(inner) if inner.starts_with('(') => {
                pending.extend(siblings(inner).into_iter().rev());
            }
            _ => demanded.push(term),
        }
    }
    demanded
}

pub fn is_valid(filter: &str) -> bool {
    Filter::parse(filter).is_ok()
}

/// The filters that stand side by side in `text`. sssd takes several, since it puts them within an `&` of its own.
fn siblings(text: &str) -> Vec<String> {
    let mut terms = Vec::new();
    let mut term = String::new();
    let mut depth = 0_usize;
    for letter in strict(text).chars() {
        term.push(letter);
        if letter == '(' {
            depth += 1;
        } else if letter == ')' && depth > 0 {
            depth -= 1;
            if depth == 0 {
                terms.push(std::mem::take(&mut term));
            }
        }
    }
    if !term.is_empty() {
        terms.push(term);
    }
    terms
}

/// Adds the outer parentheses, and undoes libldap's liberties: spaces between terms, and escapes such as `\*`.
fn strict(text: &str) -> String {
    let text = text.trim();
    let closed = if text.starts_with('(') {
        text.to_owned()
    } else {
        format!("({text})")
    };
    let mut filter = String::new();
    let mut is_in_comparison = false;
    let mut letters = closed.chars().peekable();
    while let Some(letter) = letters.next() {
        match letter {
            '(' | ')' => is_in_comparison = false,
            ' ' | '\t' if !is_in_comparison => continue,
            '&' | '|' | '!' => {}
            _ => is_in_comparison = true,
        }
        filter.push(letter);
        if letter == '\\'
            && let Some(escaped) = letters.next_if(|next| matches!(next, '*' | '(' | ')' | '\\'))
        {
            filter += &format!("{:02x}", u32::from(escaped));
        }
    }
    filter
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_libldap_takes_becomes_a_strict_filter() {
        for (loose, expected) in [
            ("a=b", "(a=b)"),
            ("(& (a=b c) ( !(d=e)) )", "(&(a=b c)(!(d=e)))"),
            ("(a=b) (c=d)", "(&(a=b)(c=d))"),
            ("&(a=b)(c=d)", "(&(a=b)(c=d))"),
            (r"(host=\*)", r"(host=\2a)"),
            (r"(cn=R & D \(old\))", r"(cn=R & D \28old\29)"),
        ] {
            let filter = all_of(&[loose.to_owned()]);
            assert_eq!(filter, expected);
            assert!(is_valid(&filter));
        }
    }

    #[test]
    fn only_the_terms_of_an_and_are_demanded() {
        assert_eq!(
            demands("(&(a=b)(&(c=d)(|(e=f)(g=h))))"),
            ["(a=b)", "(c=d)", "(|(e=f)(g=h))"]
        );
    }
}
