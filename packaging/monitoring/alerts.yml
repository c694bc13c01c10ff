# Prometheus alert rules for nsswarm. docs/metrics.md explains them; alerts-test.yml has their test cases.
groups:
  - name: nsswarm
    rules:
      - alert: NsswarmDown
        expr: up{job="nsswarm"} == 0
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

      - alert: NsswarmDataStale
        expr: time() - (nsswarm_last_success_timestamp_seconds > 0) > nsswarm_stale_after_seconds
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }}: the accounts are {{ $value | humanizeDuration }} old"
          description: The old copy is still served. Run `nsswarm status` there for the last error.

      - alert: NsswarmRefreshFailing
        expr: nsswarm_degraded == 1 unless nsswarm_guard_holding == 1 unless nsswarm_last_success_timestamp_seconds == 0
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }}: refreshes have failed for 30 minutes"
          description: The last good copy is still served. Run `nsswarm status` there for the last error.

      - alert: NsswarmGuardHolding
        expr: nsswarm_guard_holding == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }}: a much smaller directory was refused"
          description: If the accounts were removed on purpose, run `nsswarm refresh --force` there.

      # A node asks one server while that answers, and counts the others as up.
      - alert: NsswarmServerDown
        expr: count by (job, server) (nsswarm_server_up == 0)
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.server }}: {{ $value }} nodes get no answer from this server"
          description: Nodes use the other servers in their list, if there are any.

      # Where more than half of the nodes agree, the median is their id.
      - alert: NsswarmNodeDiffers
        expr: (nsswarm_snapshot_id > 0) != on (job) group_left () quantile by (job) (0.5, nsswarm_snapshot_id > 0)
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
