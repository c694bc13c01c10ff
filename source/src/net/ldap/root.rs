//! What a server says of itself in its root DSE, the entry with an empty DN.

use nsswarm_core::failure::Failure;
use nsswarm_core::text::printable;

use super::connection::Connection;

const DEFAULT_CONTEXT: &str = "defaultNamingContext";
const CONTEXTS: &str = "namingContexts";

impl Connection {
    /// The base for a configuration that names none: the server's default naming context, or else
    /// its only one.
    pub(crate) async fn default_base(&mut self) -> Result<String, Failure> {
        let root = self.read("", &[DEFAULT_CONTEXT, CONTEXTS]).await?;
        let mut bases = Vec::new();
        if let Some(root) = &root {
            bases.extend(root.values(DEFAULT_CONTEXT).filter(|base| !base.is_empty()));
            if bases.is_empty() {
                bases.extend(root.values(CONTEXTS).filter(|base| !base.is_empty()));
            }
        }
        match bases[..] {
            [base] => Ok(String::from_utf8_lossy(base).into_owned()),
            [] => Err(Failure::rejected(
                "the server does not say what its base is; set base in [source]",
            )),
            _ => {
                let listed = printable(bases.join(&b" and "[..]));
                Err(Failure::rejected(format!(
                    "the server has several bases, {listed:.400}; set base in [source] to one of them"
                )))
            }
        }
    }
}
