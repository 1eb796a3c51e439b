# Made from helm/lockstep by scripts/manifests.
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: "lockstep"
  labels:
    app.kubernetes.io/instance: lockstep
    app.kubernetes.io/name: lockstep
    app.kubernetes.io/version: 0.1.0
spec:
  selector:
    matchLabels:
      lockstep.dev/operator: "lockstep"
  endpoints:
    - port: http
      path: /metrics
      interval: 15s
      # The alerts, the dashboard and the autoscaler's query rely on these labels.
      relabelings:
        - action: replace
          targetLabel: job
          replacement: lockstep
        - action: replace
          sourceLabels: [__meta_kubernetes_pod_label_app_kubernetes_io_component]
          targetLabel: component
        - action: replace
          sourceLabels: [__meta_kubernetes_pod_label_lockstep_dev_model_server]
          targetLabel: model_server
        - action: replace
          sourceLabels: [__meta_kubernetes_pod_node_name]
          targetLabel: node
        - action: replace
          sourceLabels: [__meta_kubernetes_service_label_lockstep_dev_operator]
          targetLabel: operator
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: lockstep
spec:
  groups:
    - name: lockstep
      rules:
        - alert: LockstepRankStalled
          expr: |
            sum by (namespace, model_server, node, pod, rank) (
              increase(lockstep_incidents_total{job="lockstep", reason="rank_stalled"}[10m])
            ) > 0
          labels: {severity: warning}
          annotations:
            summary: Rank {{ $labels.rank }} of {{ $labels.pod }} on {{ $labels.node }} stalled.

        - alert: LockstepRankDied
          expr: |
            sum by (namespace, model_server, node, pod, rank) (
              increase(lockstep_incidents_total{job="lockstep", reason="rank_died"}[10m])
            ) > 0
          labels: {severity: warning}
          annotations:
            summary: Rank {{ $labels.rank }} of {{ $labels.pod }} on {{ $labels.node }} died.

        - alert: LockstepRankSlow
          expr: |
            max by (namespace, model_server, node, pod, rank) (
              lockstep_rank_slowdown{job="lockstep"}
            ) > 1
          for: 2m
          labels: {severity: warning}
          annotations:
            summary: >-
              Rank {{ $labels.rank }} of {{ $labels.pod }} on {{ $labels.node }} is
              {{ $value | printf "%.1f" }} times slower than usual.

        - alert: LockstepWorkerSlow
          expr: |
            max by (namespace, model_server, worker) (
              lockstep_router_worker_slowdown{job="lockstep"}
            ) > 1
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: >-
              {{ $labels.worker }} is {{ $value | printf "%.1f" }} times slower than it should be, and
              gets fewer requests.

        - alert: LockstepWrongValues
          expr: |
            sum by (namespace, model_server, node, pod, rank) (
              increase(lockstep_incidents_total{job="lockstep", reason="wrong_values"}[10m])
            ) > 0
          labels: {severity: critical}
          annotations:
            summary: "{{ $labels.pod }} on {{ $labels.node }} computed wrong values (rank: {{ $labels.rank }})."

        - alert: LockstepWorkerSetAside
          expr: |
            max by (namespace, model_server, node, pod) (
              max_over_time(lockstep_worker_state{job="lockstep", state="set_aside"}[10m])
            ) == 1
          labels: {severity: critical}
          annotations:
            summary: "{{ $labels.pod }} on {{ $labels.node }} was set aside for wrong values."

        - alert: LockstepWorkerOutvoted
          expr: |
            max by (namespace, model_server) (
              increase(lockstep_router_verdicts_total{job="lockstep", reason="wrong_values"}[10m])
            ) > 0
          labels: {severity: critical}
          annotations:
            summary: A worker of {{ $labels.model_server }} computed other values than its peers.

        - alert: LockstepWorkerFlapping
          expr: |
            max by (namespace, model_server) (
              increase(lockstep_router_verdicts_total{job="lockstep", reason="worker_flapping"}[10m])
            ) > 0
          labels: {severity: warning}
          annotations:
            summary: A worker of {{ $labels.model_server }} keeps failing and returning.

        - alert: LockstepChecksOverdue
          expr: |
            max by (namespace, model_server, node, pod) (
              lockstep_probe_age_seconds{job="lockstep"} > 900
              or lockstep_weights_check_age_seconds{job="lockstep"} > 3 * 3600
            )
            and on (namespace, pod) lockstep_worker_state{job="lockstep", state="ready"} == 1
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: "{{ $labels.pod }} serves, and has not checked its values for {{ $value | humanizeDuration }}."

        - alert: LockstepGroupFault
          expr: |
            sum by (namespace, model_server, node, pod, rank, reason) (
              increase(lockstep_incidents_total{job="lockstep", reason!~"rank_stalled|rank_died|rank_slow|wrong_values"}[10m])
            ) > 0
          labels: {severity: warning}
          annotations:
            summary: "{{ $labels.pod }} on {{ $labels.node }} reported {{ $labels.reason }}."

        - alert: LockstepRanksRestartingOften
          expr: |
            sum by (namespace, model_server, node, pod) (
              increase(lockstep_group_restarts_total{job="lockstep"}[1h])
            ) > 2.5
          labels: {severity: warning}
          annotations:
            summary: The ranks of {{ $labels.pod }} on {{ $labels.node }} keep being restarted.

        - alert: LockstepNoWorkers
          expr: |
            min by (namespace, model_server) (
              lockstep_router_workers{job="lockstep", routable="true"}
            ) == 0
            unless on (namespace, model_server) lockstep_operator_workers_desired{job="lockstep"} == 0
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: A router of {{ $labels.model_server }} has no worker to use.

        - alert: LockstepNoRouters
          expr: |
            max by (namespace, model_server) (lockstep_operator_workers_desired{job="lockstep"})
            unless on (namespace, model_server) up{job="lockstep", component="router"} == 1
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: No router of {{ $labels.model_server }} answers.

        - alert: LockstepRequestsFailing
          expr: |
            sum by (namespace, model_server) (
              rate(lockstep_router_requests_total{job="lockstep", status=~"5..|429"}[5m])
            )
            / sum by (namespace, model_server) (
              rate(lockstep_router_requests_total{job="lockstep"}[5m])
            ) > 0.05
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: "{{ $value | humanizePercentage }} of requests to {{ $labels.model_server }} fail."

        - alert: LockstepRequestsWaiting
          expr: |
            sum by (namespace, model_server) (
              lockstep_router_requests_queued{job="lockstep"}
              or lockstep_sequences_waiting{job="lockstep"}
            ) > 0
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: Requests to {{ $labels.model_server }} have been queueing for 15 minutes.

        - alert: LockstepRequestsTimingOut
          expr: |
            sum by (namespace, model_server) (
              rate(lockstep_router_queue_timeouts_total{job="lockstep"}[5m])
            ) > 0
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: Requests to {{ $labels.model_server }} keep timing out before a worker takes them.

        - alert: LockstepKVCacheFull
          expr: |
            sum by (namespace, model_server) (
              rate(lockstep_preemptions_total{job="lockstep"}[5m])
            ) > 0
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: Workers of {{ $labels.model_server }} keep running out of KV cache.

        - alert: LockstepDegraded
          expr: max by (namespace, model_server) (lockstep_operator_degraded{job="lockstep"}) == 1
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: "{{ $labels.model_server }} is degraded; its conditions say why."

        - alert: LockstepOperatorDown
          expr: |
            max by (namespace, operator) (lockstep_operator_leader{job="lockstep"}) == 0
            or absent(lockstep_operator_leader{job="lockstep"})
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: No Lockstep operator leads, so changes to ModelServers have no effect.

        - alert: LockstepOperatorErrors
          expr: |
            sum by (namespace, operator) (
              rate(lockstep_operator_reconcile_errors_total{job="lockstep"}[10m])
            ) > 0
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: The operator {{ $labels.operator }} keeps failing to reconcile.
