{{- if .Values.networkPolicy.enabled }}
{{- $settings := .Values.networkPolicy }}
{{- $operator := include "lockstep.operatorSelector" . | fromYaml }}
{{- $test := merge (dict "app.kubernetes.io/component" "test") $operator }}
{{- /* For each component: the labels of its pods, and of the release's pods that call it. */}}
{{- $policies := dict "operator" (dict "pods" $operator "callers" (list $test)) }}
{{- if include "lockstep.isRouterOnly" . }}
  {{- $router := include "lockstep.routerSelector" . | fromYaml }}
  {{- $policies = dict "router" (dict "pods" $router "callers" (list $test) "peers" $settings.clients) }}
{{- else if .Values.modelServer }}
  {{- $router := dict "lockstep.dev/model-server" .Release.Name "app.kubernetes.io/component" "router" }}
  {{- $worker := merge (dict "app.kubernetes.io/component" "worker") $router }}
  {{- $_ := set $policies "router" (dict "pods" $router "callers" (list $test $operator) "peers" $settings.clients) }}
  {{- $_ := set $policies "worker" (dict "pods" $worker "callers" (list $router $operator)) }}
{{- end }}
{{- range $component, $policy := $policies }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ $.Release.Name }}-{{ $component }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "lockstep.labels" $ | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- toYaml $policy.pods | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports:
        - {protocol: TCP, port: 8000}
      from:
        {{- range $policy.callers }}
        - podSelector:
            matchLabels: {{- toYaml . | nindent 14 }}
        {{- end }}
        {{- with concat ($policy.peers | default list) ($settings.scrapers | default list) }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
{{- end }}
{{- end }}
