# For `promtool test rules`. Each case has a healthy node beside the faulty one, and compares all alerts that fire.
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: a daemon that is gone is reported, and another job's target is not
    interval: 1m
    input_series:
      - { series: 'up{job="nsswarm",instance="good"}', values: 1x20 }
      - { series: 'up{job="nsswarm",instance="bad"}', values: 0x20 }
      - { series: 'up{job="other",instance="bad"}', values: 0x20 }
    promql_expr_test:
      - { expr: &firing 'sum by (alertname, instance, server) (ALERTS{alertstate="firing"})', eval_time: 9m }
      - expr: *firing
        eval_time: 11m
        exp_samples: [{ labels: '{alertname="NsswarmDown",instance="bad"}', value: 1 }]

  - name: the end of most logins is reported until an admin confirms it, and a small loss is not
    interval: 1m
    input_series:
      - { series: 'nsswarm_admitted_users{instance="bad"}', values: 200x5 20x20 }
      - { series: 'nsswarm_degraded{instance="bad"}', values: 0x5 1x9 0x10 }
      - { series: 'nsswarm_last_success_timestamp_seconds{instance="bad"}', values: 60+60x25 }
      - { series: 'nsswarm_admitted_users{instance="good"}', values: 200x5 150x20 }
      - { series: 'nsswarm_degraded{instance="good"}', values: 1x25 }
      - { series: 'nsswarm_last_success_timestamp_seconds{instance="good"}', values: 60+60x25 }
    promql_expr_test:
      - { expr: *firing, eval_time: 5m }
      - expr: *firing
        eval_time: 10m
        exp_samples: [{ labels: '{alertname="NsswarmLoginsEnded",instance="bad"}', value: 1 }]
      - { expr: *firing, eval_time: 20m }

  - name: a node with no data raises that one alert, unless it has only just booted
    interval: 1m
    input_series:
      - { series: 'nsswarm_last_success_timestamp_seconds{instance="booting"}', values: 0 0 0 180+60x200 }
      - { series: 'nsswarm_last_success_timestamp_seconds{instance="bad"}', values: 0x200 }
      - { series: 'nsswarm_stale_after_seconds{instance="booting"}', values: 7200x200 }
      - { series: 'nsswarm_stale_after_seconds{instance="bad"}', values: 7200x200 }
      - { series: 'nsswarm_degraded{instance="bad"}', values: 1x200 }
    promql_expr_test:
      - { expr: *firing, eval_time: 4m }
      - expr: *firing
        eval_time: 3h
        exp_samples: [{ labels: '{alertname="NsswarmNoData",instance="bad"}', value: 1 }]

  - name: data is stale after the node's own stale_after, and no longer after a refresh
    interval: 1m
    input_series:
      - { series: 'nsswarm_last_success_timestamp_seconds{instance="bad"}', values: 60x140 8460+60x20 }
      - { series: 'nsswarm_stale_after_seconds{instance="bad"}', values: 7200x160 }
      - { series: 'nsswarm_last_success_timestamp_seconds{instance="patient"}', values: 60x160 }
      - { series: 'nsswarm_stale_after_seconds{instance="patient"}', values: 86400x160 }
    promql_expr_test:
      - { expr: *firing, eval_time: 2h5m }
      - { expr: *firing, eval_time: 2h25m }
    alert_rule_test:
      - alertname: NsswarmDataStale
        eval_time: 2h11m
        exp_alerts:
          - exp_labels: { instance: bad, severity: warning }
            exp_annotations:
              summary: "bad: the accounts are 2h 10m 0s old"
              description: The old copy is still served. Run `nsswarm status` there for the last error.

  - name: failing refreshes and a holding guard are told apart, and a short outage is neither
    interval: 1m
    input_series:
      - { series: 'nsswarm_degraded{instance="brief"}', values: 1x20 0x20 }
      - { series: 'nsswarm_degraded{instance="failing"}', values: 1x40 }
      - { series: 'nsswarm_guard_holding{instance="failing"}', values: 0x40 }
      - { series: 'nsswarm_degraded{instance="held"}', values: 1x40 }
      - { series: 'nsswarm_guard_holding{instance="held"}', values: 1x40 }
    promql_expr_test:
      - expr: *firing
        eval_time: 35m
        exp_samples:
          - { labels: '{alertname="NsswarmRefreshFailing",instance="failing"}', value: 1 }
          - { labels: '{alertname="NsswarmGuardHolding",instance="held"}', value: 1 }

  - name: a dead server is one alert, also when only some nodes use it, and a restart is none
    interval: 1m
    input_series:
      - { series: 'nsswarm_server_up{instance="a",server="dead"}', values: 0x20 }
      - { series: 'nsswarm_server_up{instance="b",server="dead"}', values: 0x20 }
      - { series: 'nsswarm_server_up{instance="c",server="dead"}', values: 1x20 }
      - { series: 'nsswarm_server_up{instance="c",server="restarted"}', values: 0x6 1x14 }
    promql_expr_test:
      - expr: *firing
        eval_time: 16m
        exp_samples: [{ labels: '{alertname="NsswarmServerDown",server="dead"}', value: 1 }]

  - name: a node that stays behind differs; one that catches up, or is in another cluster, does not
    interval: 1m
    input_series:
      - { series: 'nsswarm_snapshot_id{job="x",instance="a"}', values: 281474976710655x70 }
      - { series: 'nsswarm_snapshot_id{job="x",instance="b"}', values: 281474976710655x70 }
      - { series: 'nsswarm_snapshot_id{job="x",instance="late"}', values: 7x30 281474976710655x40 }
      - { series: 'nsswarm_snapshot_id{job="x",instance="stuck"}', values: 5x70 }
      - { series: 'nsswarm_snapshot_id{job="y",instance="elsewhere"}', values: 9x70 }
    promql_expr_test:
      - { expr: *firing, eval_time: 59m }
      - expr: *firing
        eval_time: 65m
        exp_samples: [{ labels: '{alertname="NsswarmNodeDiffers",instance="stuck"}', value: 1 }]

  - name: a storage error is reported for an hour
    interval: 1m
    input_series:
      - { series: 'nsswarm_storage_errors_total{instance="good"}', values: 0x90 }
      - { series: 'nsswarm_storage_errors_total{instance="bad"}', values: 0x10 1x80 }
    promql_expr_test:
      - { expr: *firing, eval_time: 80m }
      - expr: *firing
        eval_time: 15m
        exp_samples: [{ labels: '{alertname="NsswarmStorageErrors",instance="bad"}', value: 1 }]

  - name: a dead head is one alert within minutes and still one after hours, and none once it is back
    interval: 1m
    input_series:
      - { series: 'up{job="nsswarm",instance="head"}', values: 1x10 0x189 1x20 }
      - { series: 'nsswarm_is_head{job="nsswarm",instance="head"}', values: 1x10 stale _x189 1x20 }
      - { series: 'nsswarm_follows_head{job="nsswarm",instance="a"}', values: 1x220 }
      - { series: 'nsswarm_last_success_timestamp_seconds{job="nsswarm",instance="a"}', values: 1+60x10 601x189 12060+60x20 }
      - { series: 'nsswarm_stale_after_seconds{job="nsswarm",instance="a"}', values: 7200x220 }
      - { series: 'nsswarm_degraded{job="nsswarm",instance="a"}', values: 0x10 1x189 0x20 }
      - { series: 'nsswarm_server_up{job="nsswarm",instance="a",server="head"}', values: 1x10 0x189 1x20 }
      - { series: 'nsswarm_follows_head{job="nsswarm",instance="b"}', values: 1x220 }
      - { series: 'nsswarm_last_success_timestamp_seconds{job="nsswarm",instance="b"}', values: 1+60x10 601x189 12060+60x20 }
      - { series: 'nsswarm_stale_after_seconds{job="nsswarm",instance="b"}', values: 7200x220 }
      - { series: 'nsswarm_degraded{job="nsswarm",instance="b"}', values: 0x10 1x189 0x20 }
      - { series: 'nsswarm_server_up{job="nsswarm",instance="b",server="head"}', values: 1x10 0x189 1x20 }
      - { series: 'nsswarm_follows_head{job="other",instance="c"}', values: 1x220 }
      - { series: 'nsswarm_last_success_timestamp_seconds{job="other",instance="c"}', values: 1+60x220 }
    promql_expr_test:
      - { expr: *firing, eval_time: 14m }
      - expr: *firing
        eval_time: 18m
        exp_samples: &silent [{ labels: '{alertname="NsswarmHeadSilent"}', value: 1 }]
      - { expr: *firing, eval_time: 3h, exp_samples: *silent }
      - { expr: *firing, eval_time: 3h22m }

  - name: one dead head of two is only down, and a node that falls behind the others is named
    interval: 1m
    input_series:
      - { series: 'up{job="nsswarm",instance="head"}', values: 1x2 0x30 }
      - { series: 'nsswarm_is_head{job="nsswarm",instance="head"}', values: 1x2 stale }
      - { series: 'nsswarm_follows_head{job="nsswarm",instance="good"}', values: 1x30 }
      - { series: 'nsswarm_last_success_timestamp_seconds{job="nsswarm",instance="good"}', values: 1+60x30 }
      - { series: 'nsswarm_follows_head{job="nsswarm",instance="stuck"}', values: 1x30 }
      - { series: 'nsswarm_last_success_timestamp_seconds{job="nsswarm",instance="stuck"}', values: 1x30 }
    promql_expr_test:
      - { expr: *firing, eval_time: 12m }
      - expr: *firing
        eval_time: 17m
        exp_samples:
          - { labels: '{alertname="NsswarmDown",instance="head"}', value: 1 }
          - { labels: '{alertname="NsswarmNodeLagging",instance="stuck"}', value: 1 }

  - name: a forgotten pin, a refused reload and wrong lines are reported, and a pinned node does not also differ
    interval: 1m
    input_series:
      - { series: 'nsswarm_pinned{instance="brief"}', values: 1x30 0x40 }
      - { series: 'nsswarm_pinned{instance="pinned"}', values: 1x70 }
      - { series: 'nsswarm_snapshot_id{instance="pinned"}', values: 5x70 }
      - { series: 'nsswarm_snapshot_id{instance="refused"}', values: 7x70 }
      - { series: 'nsswarm_snapshot_id{instance="unwired"}', values: 7x70 }
      - { series: 'nsswarm_reload_refused{instance="refused"}', values: 1x70 }
      - { series: 'nsswarm_wiring_wrong{instance="unwired",file="nsswitch"}', values: 0x70 }
      - { series: 'nsswarm_wiring_wrong{instance="unwired",file="pam"}', values: 1x70 }
    promql_expr_test:
      - { expr: *firing, eval_time: 4m }
      - expr: *firing
        eval_time: 65m
        exp_samples:
          - { labels: '{alertname="NsswarmPinned",instance="pinned"}', value: 1 }
          - { labels: '{alertname="NsswarmReloadRefused",instance="refused"}', value: 1 }
          - { labels: '{alertname="NsswarmWiringWrong",instance="unwired"}', value: 1 }

  - name: a day with no full fetch is reported, except on a bundle node
    interval: 5m
    input_series:
      - { series: 'nsswarm_last_full_fetch_timestamp_seconds{instance="good"}', values: 1+300x300 }
      - { series: 'nsswarm_last_full_fetch_timestamp_seconds{instance="bad"}', values: 1x300 }
      - { series: 'nsswarm_last_full_fetch_timestamp_seconds{instance="node"}', values: 1x300 }
      - { series: 'nsswarm_follows_head{instance="node"}', values: 1x300 }
    promql_expr_test:
      - { expr: *firing, eval_time: 24h }
      - expr: *firing
        eval_time: 24h20m
        exp_samples: [{ labels: '{alertname="NsswarmNoFullFetch",instance="bad"}', value: 1 }]
