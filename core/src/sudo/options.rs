//! `sudoOption`: which options a file can hold, and which can be left out without granting more.

use super::rule::{OPTIONS, Rule, split_negation};
use super::syntax;

/// The options that a rule's line can carry: each with its tag for on and for off, and whether on
/// is the stricter. Where rules tie, an earlier option here counts for more. `NOMAIL` would turn
/// off other mail too.
const TAGS: [(&str, &str, Option<&str>, bool); 7] = [
    ("authenticate", "PASSWD", Some("NOPASSWD"), true),
    ("noexec", "NOEXEC", Some("EXEC"), true),
    ("setenv", "SETENV", Some("NOSETENV"), false),
    ("sudoedit_follow", "FOLLOW", Some("NOFOLLOW"), false),
    ("log_input", "LOG_INPUT", Some("NOLOG_INPUT"), true),
    ("log_output", "LOG_OUTPUT", Some("NOLOG_OUTPUT"), true),
    ("mail_all_cmnds", "MAIL", None, true),
];

/// Flags that only restrict when they are on, and those that only permit.
const RESTRICTING: &str = "always_set_home authenticate env_reset ignore_dot ignore_local_sudoers \
    intercept log_input log_output log_stderr log_stdin log_stdout log_subcmds log_ttyin log_ttyout \
    logfile mail_all_cmnds mail_always mail_badpass mail_no_host mail_no_perms mail_no_user noexec \
    requiretty rootpw runas_check_shell runaspw secure_path set_home set_logname sudoedit_checkdir \
    syslog targetpw tty_tickets use_pty";
const PERMITTING: &str = "closefrom_override env_editor intercept_allow_setid \
    runas_allow_unknown_id setenv shell_noargs sudoedit_follow user_command_timeouts visiblepw";
/// These decide nothing about what a directory's user may do.
const COSMETIC: &str = "admin_flag authfail_message badpass_message cmddenial_message insults lecture \
    lecture_file log_format log_host log_year loglinelen long_otp_prompt pam_silent passprompt \
    passprompt_override pwfeedback root_sudo use_loginclass";

/// The options of sudo 1.8.29, by their type. Those that `!` may turn off are in `FLAGS` or
/// `OPTIONAL`.
const FLAGS: &str = "always_set_home authenticate case_insensitive_group case_insensitive_user \
    closefrom_override compress_io env_editor env_reset exec_background fast_glob fqdn \
    ignore_audit_errors ignore_dot ignore_iolog_errors ignore_logfile_errors \
    ignore_unknown_defaults insults iolog_flush lecture log_allowed log_denied log_host log_input \
    log_output log_year long_otp_prompt mail_all_cmnds mail_always mail_badpass mail_no_host \
    mail_no_perms mail_no_user match_group_by_gid netgroup_tuple noexec pam_acct_mgmt pam_session \
    pam_setcred passprompt_override path_info preserve_groups pwfeedback requiretty root_sudo \
    rootpw runaspw set_home set_logname set_utmp setenv shell_noargs stay_setuid \
    sudoedit_checkdir sudoedit_follow syslog_pid targetpw tty_tickets umask_override \
    use_netgroups use_pty user_command_timeouts utmp_runas visiblepw";
const OPTIONAL: &str = "command_timeout env_check env_delete env_file env_keep exempt_group fdexec \
    iolog_group iolog_user lecture_file listpw logfile loglinelen mailerflags mailerpath mailfrom \
    mailto passwd_timeout restricted_env_file secure_path syslog syslog_badpri syslog_goodpri \
    timestamp_timeout umask verifypw";
const LISTS: &str = "env_check env_delete env_keep";
const TEXTS: &str = "authfail_message badpass_message exempt_group iolog_file iolog_group iolog_user \
    mailerflags mailfrom mailsub mailto pam_login_service pam_service passprompt role \
    runas_default secure_path sudoers_locale timestampowner type";
const PATHS: &str = "editor env_file iolog_dir lecture_file lecture_status_dir logfile mailerpath \
    restricted_env_file timestampdir";
const NUMBERS: &str = "closefrom loglinelen maxseq passwd_tries syslog_maxlen";

fn is_in(list: &str, word: &str) -> bool {
    list.split(' ').any(|own| own == word)
}

/// In the order in which the changes to one list must apply.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Action<'r> {
    Off,
    On,
    Set(&'r str),
    Add(&'r str),
    Remove(&'r str),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Setting<'r> {
    name: &'r str,
    action: Action<'r>,
    /// As the directory has it.
    text: &'r str,
}

impl<'r> Setting<'r> {
    fn of(text: &'r str) -> Self {
        let (name, action) = match text.split_once('=') {
            None => match split_negation(text) {
                (true, name) => (name, Action::Off),
                (false, name) => (name, Action::On),
            },
            Some((name, value)) => {
                let value = value.trim_start_matches(' ');
                let unquoted = value.strip_prefix('"').and_then(|it| it.strip_suffix('"'));
                let value = unquoted.unwrap_or(value);
                match (name.strip_suffix('+'), name.strip_suffix('-')) {
                    (Some(name), _) => (name.trim_end(), Action::Add(value)),
                    (_, Some(name)) => (name.trim_end(), Action::Remove(value)),
                    _ => (name.trim_end(), Action::Set(value)),
                }
            }
        };
        Self { name, action, text }
    }

    /// Whether leaving it out grants nothing more.
    fn is_dispensable(self) -> bool {
        match (self.name, self.action) {
            (name, _) if is_in(COSMETIC, name) => true,
            (name, Action::Off) => is_in(RESTRICTING, name),
            (name, Action::On) => is_in(PERMITTING, name),
            ("env_keep", Action::Add(_))
            | ("env_delete", Action::Remove(_))
            | ("runcwd" | "runchroot", Action::Set("*"))
            | ("timestamp_timeout", Action::Set("-1")) => true,
            _ => false,
        }
    }

    /// The setting as a `Defaults` line has it. `None` if visudo might refuse it.
    fn written(self) -> Option<String> {
        let name = self.name;
        let (operator, value) = match self.action {
            Action::On => return is_in(FLAGS, name).then(|| name.into()),
            Action::Off => {
                return (is_in(FLAGS, name) || is_in(OPTIONAL, name)).then(|| format!("!{name}"));
            }
            Action::Set(value) if takes(name, value) => ("=", value),
            Action::Add(value) if is_in(LISTS, name) => ("+=", value),
            Action::Remove(value) if is_in(LISTS, name) => ("-=", value),
            _ => return None,
        };
        Some(format!("{name}{operator}{}", syntax::quoted(value)?))
    }
}

/// Whether the option can be set to the value.
fn takes(name: &str, value: &str) -> bool {
    let is_number =
        |it: &str| (1..=9).contains(&it.len()) && it.chars().all(|it| it.is_ascii_digit());
    let choices = match name {
        "lecture" => "never once always",
        "listpw" | "verifypw" => "never any all always",
        "fdexec" => "never digest_only always",
        "timestamp_type" => "global ppid tty kernel",
        "syslog" => {
            "auth authpriv daemon user local0 local1 local2 local3 local4 local5 local6 local7"
        }
        "syslog_badpri" | "syslog_goodpri" => "alert crit debug emerg err info notice warning none",
        "umask" | "iolog_mode" => {
            return is_number(value) && u32::from_str_radix(value, 8).is_ok_and(|it| it <= 0o777);
        }
        "passwd_timeout" | "timestamp_timeout" => {
            let minutes = value.strip_prefix('-').unwrap_or(value);
            return minutes.splitn(2, '.').all(is_number);
        }
        "command_timeout" => return timeout(value).is_some(),
        _ if is_in(NUMBERS, name) => return is_number(value),
        _ if is_in(PATHS, name) => return value.starts_with('/') && value.len() < 1024,
        _ => return is_in(TEXTS, name) || is_in(LISTS, name),
    };
    is_in(choices, value)
}

/// A time such as `90` or `1h30m`, in seconds.
fn timeout(value: &str) -> Option<i32> {
    let mut rest = value.to_ascii_lowercase();
    let mut seconds = 0i32;
    if !rest.starts_with(|it: char| it.is_ascii_digit()) || rest.contains(['+', '-']) {
        return None;
    }
    if rest.ends_with(|it: char| it.is_ascii_digit()) {
        rest.push('s');
    }
    for (unit, size) in [('d', 86_400), ('h', 3600), ('m', 60), ('s', 1)] {
        if let Some((number, after)) = rest.split_once(unit) {
            seconds = seconds.checked_add(number.parse::<i32>().ok()?.checked_mul(size)?)?;
            rest = after.into();
        }
    }
    rest.is_empty().then_some(seconds)
}

/// What becomes of the options of a rule or of the defaults.
#[derive(Default)]
pub(super) struct Options<'r> {
    /// As the file has them.
    pub written: Vec<String>,
    /// Left out, which grants nothing more.
    pub dropped: Vec<&'r str>,
    /// These cannot be written, and may restrict. Nothing that they bind may be granted.
    pub unwritable: Vec<&'r str>,
    /// For each of `TAGS`, -1 if it permits more than the defaults may, and 1 if it restricts. The
    /// last is 1 for any other restriction.
    pub strictness: [i8; TAGS.len() + 1],
}

impl<'r> Options<'r> {
    /// The place of `setenv` in `strictness`.
    pub(super) const SETENV: usize = 2;

    /// The options of a rule, for its line.
    pub(super) fn of_rule(rule: &'r Rule) -> Self {
        let mut options = Self::default();
        let mut tags = Vec::new();
        for setting in options.settle(rule.values(OPTIONS)) {
            let place = TAGS.iter().position(|(name, ..)| *name == setting.name);
            if let Some(place) = place.filter(|_| setting.action <= Action::On) {
                let (_, on, off, is_on_stricter) = TAGS[place];
                let is_on = setting.action == Action::On;
                if let Some(tag) = if is_on { Some(on) } else { off } {
                    options.strictness[place] = if is_on == is_on_stricter { 1 } else { -1 };
                    tags.push(format!("{tag}:"));
                    continue;
                }
            }
            let written = match (setting.name, setting.action) {
                ("command_timeout", Action::Set(it)) => {
                    timeout(it).map(|it| format!("TIMEOUT={it}"))
                }
                ("role", Action::Set(it)) => syntax::name("", it).map(|it| format!("ROLE={it}")),
                ("type", Action::Set(it)) => syntax::name("", it).map(|it| format!("TYPE={it}")),
                _ => None,
            };
            options.strictness[TAGS.len()] |= i8::from(written.is_some());
            options.add(setting, written);
        }
        options.written.extend(tags);
        options
    }

    /// The options for `Defaults` lines. Where it is in doubt whether they bind this host, only
    /// those that may restrict are kept.
    pub(super) fn of_defaults(sure: &[&'r str], doubtful: &[&'r str]) -> Self {
        let may_restrict = |text: &&&str| !Setting::of(text).is_dispensable();
        let all = sure.iter().chain(doubtful.iter().filter(may_restrict));
        let mut options = Self::default();
        for setting in options.settle(all.copied()) {
            options.add(setting, setting.written());
        }
        options
    }

    fn add(&mut self, setting: Setting<'r>, written: Option<String>) {
        match written {
            Some(written) => self.written.push(written),
            None if setting.is_dispensable() => self.dropped.push(setting.text),
            None => self.unwritable.push(setting.text),
        }
    }

    /// Sorts the settings. A directory's values have no order, so of two that contradict each other
    /// the stricter stays, or neither can be written.
    fn settle(&mut self, texts: impl Iterator<Item = &'r str>) -> Vec<Setting<'r>> {
        let mut all = Vec::from_iter(texts.map(Setting::of));
        all.sort();
        all.dedup_by_key(|it| (it.name, it.action));
        let assigns = |it: &Setting| !matches!(it.action, Action::Add(_) | Action::Remove(_));
        let mut settled = Vec::new();
        for rivals in all.chunk_by(|a, b| a.name == b.name && assigns(a) && assigns(b)) {
            let (lax, strict): (Vec<Setting>, _) =
                rivals.iter().partition(|it| it.is_dispensable());
            match strict[..] {
                [] => settled.push(lax[0]),
                [one] => settled.push(one),
                _ => self.unwritable.extend(strict.iter().map(|it| it.text)),
            }
        }
        settled
    }
}
