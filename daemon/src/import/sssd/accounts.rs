//! The options of sssd that become `[accounts]`.

use super::{Domain, Provider};
use crate::import::options::Options;
use crate::import::{Concern, Draft, ldap};

/// `nss` and `main` are the sections `[nss]` and `[sssd]`.
pub fn import(domain: &mut Domain, nss: &mut Options, main: &mut Options, draft: &mut Draft) -> anyhow::Result<()> {
    homes_and_shells(domain, nss, draft)?;
    let Domain { name, provider, options } = domain;
    draft.set_some("accounts.min_id", options.number("min_id")?.filter(|&id| id > 1));
    draft.set_some("accounts.max_id", options.number("max_id")?.filter(|&id| id > 0));
    for (option, key) in [("filter_users", "accounts.exclude_users"), ("filter_groups", "accounts.exclude_groups")] {
        let listed = [nss.list(option)?, options.list(option)?].concat();
        let ours = listed.iter().map(|account| match account.rsplit_once('@') {
            Some((short, suffix)) if suffix.eq_ignore_ascii_case(name) => short,
            _ => account,
        });
        let names: Vec<_> = ours.filter(|&account| account != "root").collect();
        draft.set_some(key, Some(names).filter(|names| !names.is_empty()));
    }

    match options.choice("case_sensitive", &["true", "false", "preserving"])? {
        Some("preserving") => draft.note(Concern::Lost, "case_sensitive", ldap::ONLY_AS_SPELLED),
        Some("false") => draft.set("accounts.fold_case", true),
        _ if *provider == Provider::Ad => draft.set("accounts.fold_case", true),
        _ => {}
    }
    if options.flag("ignore_group_members")? == Some(true) {
        draft.set("accounts.list_members", false);
    }
    match options.choice("auto_private_groups", &["true", "false", "hybrid"])? {
        Some("true") => draft.set("accounts.private_groups", true),
        Some("hybrid") => {
            draft.note(
                Concern::Lost,
                "auto_private_groups",
                "private_groups is for all users or none, and is left off",
            );
        }
        _ => {}
    }
    let format = options.text("full_name_format")?.or(main.text("full_name_format")?);
    if options.flag("use_fully_qualified_names")? == Some(true) && format.as_deref() != Some("%1$s") {
        draft.note(Concern::Lost, "use_fully_qualified_names", format!("names are served without @{name}"));
    }

    // pam_sss enforces these, but only as long as sssd runs.
    for option in ["ldap_account_expire_policy", "ldap_pwd_policy"] {
        if options.0.iter().any(|setting| setting.key == option && setting.value.eq_ignore_ascii_case(b"shadow")) {
            draft.set("accounts.shadow", true);
            draft.note(Concern::Remark, option, "shadow is on, so that accounts still expire without sssd");
        }
    }
    Ok(())
}

fn homes_and_shells(domain: &mut Domain, nss: &mut Options, draft: &mut Draft) -> anyhow::Result<()> {
    let mut either = |option| anyhow::Ok(domain.options.text(option)?.or(nss.text(option)?));
    let (fallback, forced) = (either("fallback_homedir")?, either("override_homedir")?);
    let substring = either("homedir_substring")?.unwrap_or("/home".into());
    let (shell, forced_shell) = (either("default_shell")?, either("override_shell")?);
    let mut carry = |option, template: String| {
        let home = home_template(&template, &domain.name, &substring);
        if home.is_none() {
            draft.note(Concern::Lost, option, "nsswarm has no equivalent of %h or %P");
        }
        home
    };
    let fallback = fallback.or((domain.provider == Provider::Ad).then(|| "/home/%d/%u".into()));
    let fallback = fallback.and_then(|template| carry("fallback_homedir", template));
    let forced = forced.filter(|template| template != "%o").and_then(|template| carry("override_homedir", template));
    // Where sssd has no default it leaves the field empty.
    draft.set("accounts.default_home", fallback.unwrap_or_default());
    draft.set("accounts.default_shell", shell.unwrap_or_default());
    draft.set_some("accounts.override_home", forced);
    draft.set_some("accounts.override_shell", forced_shell);
    Ok(())
}

/// Fills in what is the same for every user, and keeps what our own templates have.
fn home_template(template: &str, domain: &str, substring: &str) -> Option<String> {
    let (mut home, mut letters) = (String::new(), template.chars());
    while let Some(letter) = letters.next() {
        if letter != '%' {
            home.push(letter);
            continue;
        }
        match letters.next()? {
            code @ ('u' | 'U' | 'l' | 'o' | '%') => home.extend(['%', code]),
            'd' => home += domain,
            'f' => home.extend(["%u@", domain]),
            'H' => home += substring,
            _ => return None,
        }
    }
    Some(home)
}
