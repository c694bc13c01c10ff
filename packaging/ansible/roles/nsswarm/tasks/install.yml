# The copy stays on the host, so that a second run has nothing to send.
- name: Copy the package
  ansible.builtin.copy:
    src: "{{ nsswarm_package }}"
    dest: /var/cache/nsswarm{{ nsswarm_package | splitext | last }}
    mode: "0644"

- name: Install the .deb
  ansible.builtin.apt:
    deb: /var/cache/nsswarm.deb
  when: nsswarm_package.endswith(".deb")

# `make package` does not sign what it builds.
- name: Install the .rpm
  ansible.builtin.dnf:
    name: /var/cache/nsswarm.rpm
    disable_gpg_check: true
  when: nsswarm_package.endswith(".rpm")
