# A daemon that this run has started already has the new files.
- name: Reload nsswarm
  ansible.builtin.systemd:
    name: nsswarm
    state: reloaded
  when: nsswarm_service.status.ActiveState | default("") == "active"
