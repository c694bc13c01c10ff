//! Which of a keytab's principals to bind as.

/// The principal that the configuration names. Its realm may be left out, and its case need not be
/// the keytab's.
pub(crate) fn named<'a>(principals: &'a [String], wanted: &str, realm: &str) -> Option<&'a String> {
    let is_wanted = |principal: &&String| {
        principal.eq_ignore_ascii_case(wanted) || split(principal).0.eq_ignore_ascii_case(wanted)
    };
    let rank = |principal: &&String| {
        let is_exact = *principal == wanted || split(principal).0 == wanted;
        (!is_in(principal, realm), !is_exact)
    };
    principals.iter().filter(is_wanted).min_by_key(rank)
}

/// The host's own principal, preferably in `realm`.
///
/// A keytab from Active Directory has `host/NAME` too, but only the computer account `NAME$` gets
/// tickets. A keytab with neither belongs to a service account, and its first principal is taken.
pub(crate) fn of_host<'a>(
    principals: &'a [String],
    host_name: &str,
    realm: &str,
) -> Option<&'a String> {
    let host_name = host_name.to_lowercase();
    let short_name = first_label(&host_name);
    let rank = |principal: &&String| {
        let name = split(principal).0.to_lowercase();
        let fit = match (name.strip_suffix('$'), name.strip_prefix("host/")) {
            (Some(computer), _) if computer == short_name => 0,
            (Some(_), _) => 1,
            (_, Some(host)) if host == host_name => 2,
            (_, Some(host)) if first_label(host) == short_name => 3,
            (_, Some(_)) => 4,
            (None, None) => 5,
        };
        (!is_in(principal, realm), fit)
    };
    principals.iter().min_by_key(rank)
}

/// The name and the realm.
pub(crate) fn split(principal: &str) -> (&str, &str) {
    principal.rsplit_once('@').unwrap_or((principal, ""))
}

fn is_in(principal: &str, realm: &str) -> bool {
    split(principal).1.eq_ignore_ascii_case(realm)
}

fn first_label(host: &str) -> &str {
    host.split('.').next().unwrap_or(host)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn list(text: &str) -> Vec<String> {
        text.split(' ').map(String::from).collect()
    }

    #[test]
    fn the_hosts_own_principal_is_chosen() {
        for (keytab, expected) in [
            ("host/node1.x@X OLD$@X NODE1$@X", "NODE1$@X"),
            ("host/node1.x@X SHORTENED$@X", "SHORTENED$@X"),
            (
                "nfs/node1.x@X host/other.x@X host/node1.y@X host/node1.x@X",
                "host/node1.x@X",
            ),
            ("host/other.x@X host/node1.y@X", "host/node1.y@X"),
            ("NODE1$@OTHER host/node1.x@X", "host/node1.x@X"),
            ("reader@Y writer@Y", "reader@Y"),
        ] {
            assert_eq!(of_host(&list(keytab), "Node1.x", "x").unwrap(), expected);
        }
    }

    #[test]
    fn a_named_principal_is_found_however_it_is_spelled() {
        let keytab = list("NODE1$@Y NODE1$@X node1$@X");
        for (wanted, expected) in [
            ("NODE1$@Y", Some("NODE1$@Y")),
            ("node1$@y", Some("NODE1$@Y")),
            ("NODE1$", Some("NODE1$@X")),
            ("node1$", Some("node1$@X")),
            ("NODE1", None),
        ] {
            assert_eq!(named(&keytab, wanted, "X").map(String::as_str), expected);
        }
    }
}
