//! ypbind's `/etc/yp.conf`.

pub const PATH: &str = "/etc/yp.conf";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct YpConf {
    pub bindings: Vec<Binding>,
    /// The numbers of the lines that were not understood.
    pub unknown_lines: Vec<usize>,
}

/// One line.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Binding {
    /// `None` is the host's default domain.
    pub domain: Option<String>,
    /// `None` is a broadcast.
    pub server: Option<String>,
}

pub fn parse(text: &str) -> YpConf {
    let mut conf = YpConf::default();
    for (number, line) in (1..).zip(text.lines()) {
        let line = line.split('#').next().unwrap_or_default();
        let words = Vec::from_iter(line.split_whitespace());
        let is = |word: &str, keyword: &str| word.eq_ignore_ascii_case(keyword);
        let (domain, server) = match words[..] {
            [] => continue,
            [first, domain, third, server] if is(first, "domain") && is(third, "server") => {
                (Some(domain), Some(server))
            }
            [first, domain, third] if is(first, "domain") && is(third, "broadcast") => {
                (Some(domain), None)
            }
            [first, server] if is(first, "ypserver") => (None, Some(server)),
            [first] if is(first, "broadcast") => (None, None),
            _ => {
                conf.unknown_lines.push(number);
                continue;
            }
        };
        conf.bindings.push(Binding {
            domain: domain.map(String::from),
            server: server.map(String::from),
        });
    }
    conf
}

impl YpConf {
    /// The domains that lines name, each once.
    pub fn domains(&self) -> Vec<&str> {
        let bindings = self.bindings.iter();
        unique(bindings.filter_map(|binding| binding.domain.as_deref()))
    }

    /// The servers for `domain`, each once. Lines that name no domain count for any.
    pub fn servers(&self, domain: &str) -> Vec<&str> {
        let applies = |line: &&Binding| line.domain.as_deref().is_none_or(|own| own == domain);
        let bindings = self.bindings.iter().filter(applies);
        unique(bindings.filter_map(|binding| binding.server.as_deref()))
    }
}

fn unique<'a>(items: impl Iterator<Item = &'a str>) -> Vec<&'a str> {
    let mut seen = std::collections::HashSet::new();
    items.filter(|item| seen.insert(*item)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_of_line_is_read() {
        let text = "# NIS\r\ndomain hpc server a # first\r\nDOMAIN old broadcast\n\typserver  b\nbroadcast\n\
                    domain hpc server a\nserver c\ndomain old server d";
        let conf = parse(text);
        assert_eq!(conf.domains(), ["hpc", "old"]);
        assert_eq!(conf.servers("hpc"), ["a", "b"]);
        assert_eq!(conf.unknown_lines, [7]);
        assert_eq!(conf.bindings[3].domain, None);
        assert_eq!(conf.bindings[3].server, None);
    }
}
