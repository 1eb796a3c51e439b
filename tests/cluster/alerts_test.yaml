# For `promtool test rules`. Samples are a minute apart.
rule_files: [../../helm/lockstep/files/alerts.yaml]
tests:
  - name: one stall names its rank at once, and clears
    interval: 1m
    input_series:
      - series: lockstep_incidents_total{job="lockstep", namespace="ns", model_server="m", node="gpu1", pod="w", reason="rank_stalled", rank="0"}
        values: 0x30
      - series: lockstep_incidents_total{job="lockstep", namespace="ns", model_server="m", node="gpu1", pod="w", reason="rank_stalled", rank="1"}
        values: 0x2 1x27
    alert_rule_test:
      - {alertname: LockstepRankStalled, eval_time: 2m, exp_alerts: []}
      - alertname: LockstepRankStalled
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: ns, model_server: m, node: gpu1, pod: w, rank: "1"}
            exp_annotations: {summary: "Rank 1 of w on gpu1 stalled."}
      - {alertname: LockstepRankDied, eval_time: 3m, exp_alerts: []}
      - {alertname: LockstepGroupFault, eval_time: 3m, exp_alerts: []}
      - {alertname: LockstepRankStalled, eval_time: 15m, exp_alerts: []}

  - name: a container restart, which resets the count, is no stall
    interval: 1m
    input_series:
      - series: lockstep_incidents_total{job="lockstep", namespace="ns", model_server="m", node="gpu1", pod="w", reason="rank_stalled", rank="1"}
        values: 1x5 0x5
    alert_rule_test:
      - {alertname: LockstepRankStalled, eval_time: 8m, exp_alerts: []}

  - name: a rank dies
    interval: 1m
    input_series:
      - series: lockstep_incidents_total{job="lockstep", namespace="ns", model_server="m", node="gpu1", pod="w", reason="rank_died", rank="0"}
        values: 0x2 1x5
    alert_rule_test:
      - alertname: LockstepRankDied
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: ns, model_server: m, node: gpu1, pod: w, rank: "0"}
            exp_annotations: {summary: "Rank 0 of w on gpu1 died."}
      - {alertname: LockstepRankStalled, eval_time: 3m, exp_alerts: []}
      - {alertname: LockstepGroupFault, eval_time: 3m, exp_alerts: []}

  - name: a group stalls with no culprit
    interval: 1m
    input_series:
      - series: lockstep_incidents_total{job="lockstep", namespace="ns", model_server="m", node="gpu1", pod="w", reason="group_stalled", rank="none"}
        values: 0x2 1x5
    alert_rule_test:
      - alertname: LockstepGroupFault
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: ns, model_server: m, node: gpu1, pod: w, rank: none, reason: group_stalled}
            exp_annotations: {summary: "w on gpu1 reported group_stalled."}

  - name: the third restart in an hour
    interval: 1m
    input_series:
      - series: lockstep_group_restarts_total{job="lockstep", namespace="ns", model_server="m", node="gpu1", pod="w"}
        values: 0x59 1x9 2x9 3x9
    alert_rule_test:
      - {alertname: LockstepRanksRestartingOften, eval_time: 79m, exp_alerts: []}
      - alertname: LockstepRanksRestartingOften
        eval_time: 80m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: ns, model_server: m, node: gpu1, pod: w}
            exp_annotations: {summary: "The ranks of w on gpu1 keep being restarted."}

  - name: one router has no worker, and it is not scaled to zero
    interval: 1m
    input_series:
      - series: lockstep_router_workers{job="lockstep", namespace="ns", model_server="m", pod="r1", routable="true"}
        values: 1x40
      - series: lockstep_router_workers{job="lockstep", namespace="ns", model_server="m", pod="r2", routable="true"}
        values: 1x9 0x30
      - series: lockstep_operator_workers_desired{job="lockstep", namespace="ns", model_server="m"}
        values: 2x19 0x20
    alert_rule_test:
      - {alertname: LockstepNoWorkers, eval_time: 14m, exp_alerts: []}
      - alertname: LockstepNoWorkers
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: ns, model_server: m}
            exp_annotations: {summary: "A router of m has no worker to use."}
      - {alertname: LockstepNoWorkers, eval_time: 30m, exp_alerts: []}

  - name: no workers while the operator is down too
    interval: 1m
    input_series:
      - series: lockstep_router_workers{job="lockstep", namespace="ns", model_server="m", pod="r1", routable="true"}
        values: 0x10
    alert_rule_test:
      - alertname: LockstepNoWorkers
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: ns, model_server: m}
            exp_annotations: {summary: "A router of m has no worker to use."}

  - name: the last router goes
    interval: 1m
    input_series:
      - series: lockstep_operator_workers_desired{job="lockstep", namespace="ns", model_server="m"}
        values: 2x20
      - series: up{job="lockstep", namespace="ns", model_server="m", pod="r1", component="router"}
        values: 0x20
      - series: up{job="lockstep", namespace="ns", model_server="m", pod="r2", component="router"}
        values: 1x9 0x10
      - series: up{job="lockstep", namespace="ns", model_server="m", pod="w", component="worker"}
        values: 1x20
    alert_rule_test:
      - {alertname: LockstepNoRouters, eval_time: 14m, exp_alerts: []}
      - alertname: LockstepNoRouters
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: ns, model_server: m}
            exp_annotations: {summary: "No router of m answers."}

  - name: the server's errors count, and the clients' do not
    interval: 1m
    input_series:
      - series: lockstep_router_requests_total{job="lockstep", namespace="ns", model_server="m", status="200"}
        values: 0+60x40
      - series: lockstep_router_requests_total{job="lockstep", namespace="ns", model_server="m", status="400"}
        values: 0+10x40
      - series: lockstep_router_requests_total{job="lockstep", namespace="ns", model_server="m", status="499"}
        values: 0+10x40
      - series: lockstep_router_requests_total{job="lockstep", namespace="ns", model_server="m", status="503"}
        values: 0x19 10+10x20
      - series: lockstep_router_requests_total{job="lockstep", namespace="ns", model_server="m", status="429"}
        values: 0x19 10+10x20
    alert_rule_test:
      - {alertname: LockstepRequestsFailing, eval_time: 19m, exp_alerts: []}
      - alertname: LockstepRequestsFailing
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: ns, model_server: m}
            exp_annotations: {summary: "20% of requests to m fail."}

  - name: a queue that lasts, in a router and then in a worker
    interval: 1m
    input_series:
      - series: lockstep_router_requests_queued{job="lockstep", namespace="ns", model_server="m", pod="r1"}
        values: 5x4 0 5x9 0x20
      - series: lockstep_sequences_waiting{job="lockstep", namespace="ns", model_server="m", node="gpu1", pod="w"}
        values: 0x15 5x20
    alert_rule_test:
      - {alertname: LockstepRequestsWaiting, eval_time: 20m, exp_alerts: []}
      - alertname: LockstepRequestsWaiting
        eval_time: 21m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: ns, model_server: m}
            exp_annotations: {summary: "Requests to m have been queueing for 15 minutes."}

  - name: steady preemption, not one burst
    interval: 1m
    input_series:
      - series: lockstep_preemptions_total{job="lockstep", namespace="ns", model_server="m", node="gpu1", pod="w"}
        values: 0 50x29 51+1x30
    alert_rule_test:
      - {alertname: LockstepKVCacheFull, eval_time: 16m, exp_alerts: []}
      - alertname: LockstepKVCacheFull
        eval_time: 50m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: ns, model_server: m}
            exp_annotations: {summary: "Workers of m keep running out of KV cache."}

  - name: degraded for ten minutes
    interval: 1m
    input_series:
      - series: lockstep_operator_degraded{job="lockstep", namespace="ns", model_server="m"}
        values: 0x4 1x20
    alert_rule_test:
      - {alertname: LockstepDegraded, eval_time: 14m, exp_alerts: []}
      - alertname: LockstepDegraded
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: ns, model_server: m}
            exp_annotations: {summary: "m is degraded; its conditions say why."}

  - name: a standby is fine; no leader is not, nor no operator
    interval: 1m
    input_series:
      - series: lockstep_operator_leader{job="lockstep", namespace="ns", operator="o", pod="a"}
        values: 1x14 0x15
      - series: lockstep_operator_leader{job="lockstep", namespace="ns", operator="o", pod="b"}
        values: 0x30
    alert_rule_test:
      - {alertname: LockstepOperatorDown, eval_time: 14m, exp_alerts: []}
      - alertname: LockstepOperatorDown
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: ns, operator: o}
            exp_annotations: {summary: "No Lockstep operator leads, so changes to ModelServers have no effect."}
      - alertname: LockstepOperatorDown
        eval_time: 50m
        exp_alerts:
          - exp_labels: {severity: warning, job: lockstep}
            exp_annotations: {summary: "No Lockstep operator leads, so changes to ModelServers have no effect."}

  - name: steady reconcile errors, not one
    interval: 1m
    input_series:
      - series: lockstep_operator_reconcile_errors_total{job="lockstep", namespace="ns", operator="o"}
        values: 0 1x29 2+1x30
    alert_rule_test:
      - {alertname: LockstepOperatorErrors, eval_time: 16m, exp_alerts: []}
      - alertname: LockstepOperatorErrors
        eval_time: 50m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: ns, operator: o}
            exp_annotations: {summary: "The operator o keeps failing to reconcile."}

  - name: a slow rank is named with its factor while it stays slow, and is no group fault
    interval: 1m
    input_series:
      - series: lockstep_rank_slowdown{job="lockstep", namespace="ns", model_server="m", node="gpu1", pod="w", rank="0"}
        values: 1x30
      - series: lockstep_rank_slowdown{job="lockstep", namespace="ns", model_server="m", node="gpu1", pod="w", rank="1"}
        values: 1x2 3.14x5 1x20
      - series: lockstep_incidents_total{job="lockstep", namespace="ns", model_server="m", node="gpu1", pod="w", reason="rank_slow", rank="1"}
        values: 0x2 1x27
    alert_rule_test:
      - {alertname: LockstepRankSlow, eval_time: 4m, exp_alerts: []}
      - alertname: LockstepRankSlow
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: ns, model_server: m, node: gpu1, pod: w, rank: "1"}
            exp_annotations: {summary: "Rank 1 of w on gpu1 is 3.1 times slower than usual."}
      - {alertname: LockstepGroupFault, eval_time: 5m, exp_alerts: []}
      - {alertname: LockstepRankSlow, eval_time: 9m, exp_alerts: []}

  - name: two routers that find one worker slow raise one alert
    interval: 1m
    input_series:
      - series: lockstep_router_worker_slowdown{job="lockstep", namespace="ns", model_server="m", pod="r1", worker="http://a:1"}
        values: 1 4x20
      - series: lockstep_router_worker_slowdown{job="lockstep", namespace="ns", model_server="m", pod="r2", worker="http://a:1"}
        values: 1 3x20
      - series: lockstep_router_worker_slowdown{job="lockstep", namespace="ns", model_server="m", pod="r2", worker="http://b:1"}
        values: 1x21
    alert_rule_test:
      - {alertname: LockstepWorkerSlow, eval_time: 10m, exp_alerts: []}
      - alertname: LockstepWorkerSlow
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: ns, model_server: m, worker: "http://a:1"}
            exp_annotations: {summary: "http://a:1 is 4.0 times slower than it should be, and gets fewer requests."}

  - name: wrong values, and a worker set aside, are still told after its pod has gone
    interval: 1m
    input_series:
      - series: lockstep_incidents_total{job="lockstep", namespace="ns", model_server="m", node="gpu1", pod="w", reason="wrong_values", rank="1"}
        values: 0x2 1 2 stale
      - series: lockstep_worker_state{job="lockstep", namespace="ns", model_server="m", node="gpu1", pod="w", state="set_aside"}
        values: 0x3 1 stale
    alert_rule_test:
      - {alertname: LockstepWrongValues, eval_time: 2m, exp_alerts: []}
      - alertname: LockstepWrongValues
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: ns, model_server: m, node: gpu1, pod: w, rank: "1"}
            exp_annotations: {summary: "w on gpu1 computed wrong values (rank: 1)."}
      - {alertname: LockstepGroupFault, eval_time: 3m, exp_alerts: []}
      - {alertname: LockstepWorkerSetAside, eval_time: 3m, exp_alerts: []}
      - alertname: LockstepWorkerSetAside
        eval_time: 9m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: ns, model_server: m, node: gpu1, pod: w}
            exp_annotations: {summary: "w on gpu1 was set aside for wrong values."}
      - {alertname: LockstepWorkerSetAside, eval_time: 15m, exp_alerts: []}

  - name: a router's verdicts
    interval: 1m
    input_series:
      - series: lockstep_router_verdicts_total{job="lockstep", namespace="ns", model_server="m", reason="wrong_values"}
        values: 0x2 1x30
      - series: lockstep_router_verdicts_total{job="lockstep", namespace="ns", model_server="m", reason="worker_flapping"}
        values: 0x19 1x10
    alert_rule_test:
      - alertname: LockstepWorkerOutvoted
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: ns, model_server: m}
            exp_annotations: {summary: "A worker of m computed other values than its peers."}
      - {alertname: LockstepWorkerFlapping, eval_time: 3m, exp_alerts: []}
      - alertname: LockstepWorkerFlapping
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: ns, model_server: m}
            exp_annotations: {summary: "A worker of m keeps failing and returning."}
      - {alertname: LockstepWorkerOutvoted, eval_time: 20m, exp_alerts: []}

  - name: an old probe matters only while the worker serves
    interval: 1m
    input_series:
      - series: lockstep_probe_age_seconds{job="lockstep", namespace="ns", model_server="m", node="gpu1", pod="w"}
        values: 0+60x40
      - series: lockstep_weights_check_age_seconds{job="lockstep", namespace="ns", model_server="m", node="gpu1", pod="w", rank="0"}
        values: 1000x40
      - series: lockstep_worker_state{job="lockstep", namespace="ns", model_server="m", node="gpu1", pod="w", state="ready"}
        values: 1x29 0x10
    alert_rule_test:
      - {alertname: LockstepChecksOverdue, eval_time: 20m, exp_alerts: []}
      - alertname: LockstepChecksOverdue
        eval_time: 21m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: ns, model_server: m, node: gpu1, pod: w}
            exp_annotations: {summary: "w serves, and has not checked its values for 21m 0s."}
      - {alertname: LockstepChecksOverdue, eval_time: 35m, exp_alerts: []}

  - name: an old check of the weights
    interval: 1m
    input_series:
      - series: lockstep_probe_age_seconds{job="lockstep", namespace="ns", model_server="m", node="gpu1", pod="w"}
        values: 5x10
      - series: lockstep_weights_check_age_seconds{job="lockstep", namespace="ns", model_server="m", node="gpu1", pod="w", rank="0"}
        values: 14400x10
      - series: lockstep_worker_state{job="lockstep", namespace="ns", model_server="m", node="gpu1", pod="w", state="ready"}
        values: 1x10
    alert_rule_test:
      - alertname: LockstepChecksOverdue
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: ns, model_server: m, node: gpu1, pod: w}
            exp_annotations: {summary: "w serves, and has not checked its values for 4h 0m 0s."}

  - name: steady timeouts, not one
    interval: 1m
    input_series:
      - series: lockstep_router_queue_timeouts_total{job="lockstep", namespace="ns", model_server="m"}
        values: 0 1x19 2+1x20
    alert_rule_test:
      - {alertname: LockstepRequestsTimingOut, eval_time: 6m, exp_alerts: []}
      - alertname: LockstepRequestsTimingOut
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: ns, model_server: m}
            exp_annotations: {summary: "Requests to m keep timing out before a worker takes them."}
