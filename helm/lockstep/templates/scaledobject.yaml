{{- if .Values.keda.enabled }}
{{- $settings := .Values.keda }}
{{- $series := printf `%s, model_server="%s"` (include "lockstep.matchers" .) .Release.Name }}
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: {{ .Release.Name | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "lockstep.labels" . | nindent 4 }}
spec:
  scaleTargetRef:
    apiVersion: lockstep.dev/v1alpha1
    kind: ModelServer
    name: {{ .Release.Name | quote }}
  minReplicaCount: {{ int $settings.minReplicas }}
  maxReplicaCount: {{ int $settings.maxReplicas }}
  pollingInterval: {{ int $settings.pollingIntervalSeconds }}
  cooldownPeriod: {{ int $settings.cooldownSeconds }}
  {{- with $settings.behavior }}
  advanced:
    horizontalPodAutoscalerConfig:
      behavior: {{- toYaml . | nindent 8 }}
  {{- end }}
  triggers:
    - type: prometheus
      metricType: AverageValue
      metadata:
        serverAddress: {{ quote $settings.prometheusAddress }}
        threshold: {{ quote $settings.requestsPerWorker }}
        # A Prometheus that has lost the routers must not read as "no load".
        ignoreNullValues: "false"
        # Routers hold requests at zero workers too. Short requests can fall between scrapes, so
        # the value is 1 if none is held but one that ran a model ended lately.
        query: >-
          sum(lockstep_router_requests_queued{ {{- $series -}} }
          + lockstep_router_requests_in_flight{ {{- $series -}} }) > 0
          or sum(increase(lockstep_router_requests_total{ {{- $series }},
          route=~"/v1/(.*completions|responses|messages|embeddings|rerank|score)"}[2m])) > bool 0
        {{- with $settings.authModes }}
        authModes: {{ quote . }}
        {{- end }}
      {{- with $settings.authenticationRef }}
      authenticationRef: {{- toYaml . | nindent 8 }}
      {{- end }}
{{- end }}
