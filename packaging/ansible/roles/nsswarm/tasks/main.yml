- name: Check the variables
  ansible.builtin.assert:
    that:
      - nsswarm_role in ["head", "node", "direct"]
      - nsswarm_role == "node" or nsswarm_config | length > 0
      - nsswarm_role != "head" or nsswarm_signing_key | length > 0
      - nsswarm_role != "node" or (nsswarm_public_keys | length > 0 and nsswarm_urls | length > 0)
    fail_msg: >-
      Set nsswarm_role to head, node or direct. A head needs nsswarm_config and nsswarm_signing_key, a node needs
      nsswarm_urls and nsswarm_public_keys, and a direct host needs nsswarm_config.
    quiet: true

- name: Install the package
  ansible.builtin.include_tasks: install.yml
  when: nsswarm_package | length > 0

- name: Write the secrets
  ansible.builtin.copy:
    content: "{{ nsswarm_secrets[item] }}"
    dest: /etc/nsswarm/{{ item }}
    owner: root
    group: nsswarm
    mode: "0640"
  loop: "{{ nsswarm_secrets | list }}"
  diff: false

# A key from before bundles were encrypted has no secret, and its fleet must go on getting changes.
- name: Warn of readable bundles
  ansible.builtin.debug:
    msg: >-
      nsswarm_bundle_secret is not set. Without the content of the key's .secret file, a head publishes bundles that
      anybody can read, and a node cannot read encrypted ones.
  when: nsswarm_role != "direct" and nsswarm_bundle_secret | length == 0

- name: Write the secret beside the signing key
  ansible.builtin.copy:
    content: "{{ nsswarm_bundle_secret | trim }}\n"
    dest: /etc/nsswarm/fleet.key.secret
    owner: root
    group: nsswarm
    mode: "0640"
  diff: false
  when: nsswarm_role == "head" and nsswarm_bundle_secret | length > 0

- name: Write the signing key
  ansible.builtin.copy:
    content: "{{ nsswarm_signing_key | trim }}\n"
    dest: /etc/nsswarm/fleet.key
    owner: root
    group: nsswarm
    mode: "0640"
  diff: false
  when: nsswarm_role == "head"

# Its group and mode are the site's to choose.
- name: Make the folder for bundles
  ansible.builtin.file:
    path: "{{ nsswarm_publish_directory }}"
    state: directory
    owner: nsswarm
  when: nsswarm_role == "head"

- name: Write the public keys
  ansible.builtin.copy:
    content: "{{ item | trim }}\n"
    dest: /etc/nsswarm/trusted-{{ nsswarm_key_number }}.pub
    owner: root
    group: root
    mode: "0644"
  loop: "{{ nsswarm_public_keys }}"
  loop_control:
    index_var: nsswarm_key_number
    label: "{{ nsswarm_key_number }}"
  when: nsswarm_role == "node"

- name: Write the secret beside each public key
  ansible.builtin.copy:
    content: "{{ nsswarm_bundle_secret | trim }}\n"
    dest: /etc/nsswarm/trusted-{{ item }}.secret
    owner: root
    group: nsswarm
    mode: "0640"
  loop: "{{ range(nsswarm_public_keys | length) | list }}"
  diff: false
  when: nsswarm_role == "node" and nsswarm_bundle_secret | length > 0

# A URL may hold a password, so the file is not for every user.
- name: Write the configuration
  ansible.builtin.template:
    src: config.toml.j2
    dest: /etc/nsswarm/config.toml
    owner: root
    group: nsswarm
    mode: "0640"
    validate: /usr/sbin/nsswarm --config %s check

# `enable` goes by the configuration that the daemon has loaded. A handler would be forgotten if the run failed in
# between, so a file keeps the time of the last reload.
- name: Reload the daemon if a file has changed
  ansible.builtin.shell: |
    set -e
    loaded=/var/cache/nsswarm.loaded
    if [ -e $loaded ] && [ -z "$(find /etc/nsswarm -type f -newer $loaded)" ]; then exit; fi
    if systemctl --quiet is-active nsswarm; then systemctl reload nsswarm; echo reloaded; fi
    touch $loaded
  register: nsswarm_reloaded
  changed_when: nsswarm_reloaded.stdout == "reloaded"

- name: Start the daemon
  ansible.builtin.systemd:
    name: nsswarm
    state: started
    enabled: true

- name: Wait for data
  ansible.builtin.command:
    argv: [/usr/sbin/nsswarm, wait, --timeout, "{{ nsswarm_timeout }}"]
  changed_when: false

# This shows a wrong password at once. And a changed access filter admits nobody until the next full fetch.
- name: Fetch with the new configuration
  ansible.builtin.command:
    argv: [/usr/sbin/nsswarm, refresh]
  when: nsswarm_reloaded is changed

- name: Switch lookups and logins over
  ansible.builtin.command:
    argv: "{{ ['/usr/sbin/nsswarm', 'enable'] + nsswarm_enable_flags }}"
  register: nsswarm_enabled
  changed_when: "'Nothing to change' not in nsswarm_enabled.stdout"
  when: nsswarm_enable | bool
