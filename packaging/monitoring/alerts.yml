# Prometheus alert rules for nsswarm. docs/alerts.md explains them; alerts-test.yml has their test cases.
groups:
  - name: nsswarm
    rules:
      # When each bundle node's data was last known to be current.
      - record: nsswarm:bundle_time_seconds
        expr: nsswarm_last_success_timestamp_seconds > 0 and nsswarm_follows_head == 1

      # The age of a job's newest bundle, while that is too old. A head renews its manifest every minute.
      - record: nsswarm:head_silent_seconds
        expr: time() - max by (job) (nsswarm:bundle_time_seconds) > 300

      # The bundle nodes whose head is silent. That one alert stands for theirs.
      - record: nsswarm:cut_off
        expr: nsswarm_follows_head == 1 and on (job) nsswarm:head_silent_seconds

      # The heads. One that stops answering stays listed, since this rule reads its own last result.
      - record: nsswarm:head
        expr: nsswarm_is_head == 1 or (nsswarm:head and on (job, instance) up == 0)

      - alert: NsswarmHeadSilent
        expr: nsswarm:head_silent_seconds
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.job }}: no node has had news from the head for {{ $value | humanizeDuration }}"
          description: Nodes serve their copies, and get no changes. Run `nsswarm status` on the head, and check its web server.

      - alert: NsswarmDown
        expr: up{job="nsswarm"} == 0 unless on (job, instance) (nsswarm:head and on (job) nsswarm:head_silent_seconds)
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }}: nsswarm does not answer scrapes"
          description: Known accounts still resolve, but changes do not arrive. Run `systemctl status nsswarm` there.

      - alert: NsswarmNoData
        expr: nsswarm_last_success_timestamp_seconds == 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }}: no directory account resolves"
          description: The node has no copy of the directory. Run `nsswarm doctor` there.

      - alert: NsswarmNodeLagging
        expr: max by (job) (nsswarm:bundle_time_seconds) - on (job) group_right () nsswarm:bundle_time_seconds > 600
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }}: it is {{ $value | humanizeDuration }} behind the other nodes"
          description: Changes and blocks do not reach it. Run `nsswarm status` there, and check the mirror that it uses.

      - alert: NsswarmDataStale
        expr: >-
          time() - (nsswarm_last_success_timestamp_seconds > 0) > nsswarm_stale_after_seconds
          unless on (job, instance) nsswarm:cut_off
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }}: the accounts are {{ $value | humanizeDuration }} old"
          description: The old copy is still served. Run `nsswarm status` there for the last error.

      - alert: NsswarmRefreshFailing
        expr: >-
          nsswarm_degraded == 1 unless nsswarm_guard_holding == 1 unless nsswarm_last_success_timestamp_seconds == 0
          unless on (job, instance) nsswarm:cut_off
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }}: refreshes have failed for 30 minutes"
          description: The last good copy is still served. Run `nsswarm status` there for the last error.

      # A node whose fetches fail has another alert.
      - alert: NsswarmNoFullFetch
        expr: >-
          time() - (nsswarm_last_full_fetch_timestamp_seconds > 0) > 86400
          unless nsswarm_follows_head == 1 unless nsswarm_degraded == 1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }}: the last full fetch was {{ $value | humanizeDuration }} ago"
          description: Deleted accounts may still resolve. Run `nsswarm refresh` there, and look at full_interval.

      - alert: NsswarmLoginsEnded
        expr: >-
          2 * nsswarm_admitted_users < max_over_time(nsswarm_admitted_users[1d])
          and nsswarm_admitted_users + 10 < max_over_time(nsswarm_admitted_users[1d])
          and nsswarm_degraded == 1 and nsswarm_last_success_timestamp_seconds > 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }}: most users can no longer log in"
          description: Run `nsswarm changes` to see why. `nsswarm pin ID --logins` overrules the directory, and `nsswarm refresh --force` confirms it.

      - alert: NsswarmGuardHolding
        expr: nsswarm_guard_holding == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }}: the guard keeps accounts or limits that the directory no longer shows"
          description: Run `nsswarm status` there to see what is waiting, and `nsswarm refresh --force` if it is intended.

      - alert: NsswarmPinned
        expr: nsswarm_pinned == 1
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }}: an earlier edition has been pinned for an hour"
          description: No change of names in the directory is served. Once it is mended, run `nsswarm unpin` there.

      - alert: NsswarmReloadRefused
        expr: nsswarm_reload_refused == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }}: the new configuration was refused"
          description: The old one stays in force until the daemon stops. Run `nsswarm check` there for the cause.

      - alert: NsswarmWiringWrong
        expr: nsswarm_wiring_wrong == 1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }}: its {{ $labels.file }} lines do not use nsswarm"
          description: Lookups may wait for the network, or a barred user get in. Run `nsswarm doctor` there.

      # A node asks one server while that answers, and counts the others as up.
      - alert: NsswarmServerDown
        expr: count by (job, server) (nsswarm_server_up == 0 unless on (job, instance) nsswarm:cut_off)
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.server }}: {{ $value }} nodes get no answer from this server"
          description: Nodes use the other servers in their list, if there are any.

      # Where more than half of the nodes agree, the median is their id.
      - alert: NsswarmNodeDiffers
        expr: >-
          (nsswarm_snapshot_id > 0) != on (job) group_left () quantile by (job) (0.5, nsswarm_snapshot_id > 0)
          unless nsswarm_pinned == 1
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }}: its accounts have differed from most nodes' for an hour"
          description: Compare its configuration, and the server that it uses, with theirs.

      - alert: NsswarmStorageErrors
        expr: increase(nsswarm_storage_errors_total[1h]) > 0
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }}: nsswarm cannot write its files"
          description: Look for a full or read-only file system. `journalctl -u nsswarm` names the file.
