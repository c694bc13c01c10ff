# The role's variables. docs/deploying.md has an example.

# "head" publishes bundles, "node" follows a head, and "direct" reads the directory for itself alone.
nsswarm_role: direct

# A .deb or an .rpm on the control machine. Leave it empty if the hosts get the package in another way.
nsswarm_package: ""

# The text of config.toml. The role adds [publish] on a head, and [source] on a node.
nsswarm_config: ""

# Files for /etc/nsswarm that only root and the daemon may read, as a name and the content for each.
nsswarm_secrets: {}

# On a head: the content of the private key from `nsswarm keygen`, the folder to publish to, and where to listen,
# or off.
nsswarm_signing_key: ""
nsswarm_publish_directory: /srv/www/accounts
nsswarm_listen: 127.0.0.1:19277

# On a node: the content of each public key that it trusts, and the URLs of the head's folder.
nsswarm_public_keys: []
nsswarm_urls: []

# On a head and on a node: the content of the .secret file from `nsswarm keygen`, which encrypts the bundles.
nsswarm_bundle_secret: ""

# How long to wait for the first data.
nsswarm_timeout: 5m

# Whether to run `nsswarm enable`, and with which flags.
nsswarm_enable: true
nsswarm_enable_flags: []
