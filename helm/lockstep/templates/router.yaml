{{- if include "lockstep.isRouterOnly" . }}
{{- $settings := .Values.routerOnly }}
{{- $name := printf "%s-router" .Release.Name }}
{{- $scheme := ternary "HTTPS" "HTTP" (not (empty $settings.tlsSecret)) }}
{{- /* Time for every node to stop sending new requests, before the drain begins. */}}
{{- $preStopSeconds := 5 }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "lockstep.labels" . | nindent 4 }}
    app.kubernetes.io/component: router
spec:
  {{- if $settings.replicas }}
  replicas: {{ int $settings.replicas }}
  {{- end }}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {{- include "lockstep.routerSelector" . | nindent 6 }}
  template:
    metadata:
      {{- $labels := include "lockstep.routerSelector" . | fromYaml }}
      labels: {{- merge $labels $settings.podLabels | toYaml | nindent 8 }}
      {{- with $settings.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ $name }}
      automountServiceAccountToken: {{ not (empty $settings.services) }}
      terminationGracePeriodSeconds: {{ add $preStopSeconds $settings.drainTimeoutSeconds 5 }}
      {{- include "lockstep.podSettings" . | nindent 6 }}
      {{- with $settings.topologySpreadConstraints }}
      topologySpreadConstraints: {{- toYaml . | nindent 8 }}
      {{- end }}
      containers:
        - name: router
          {{- include "lockstep.containerSettings" . | nindent 10 }}
          args:
            - router
            - --host=0.0.0.0
            - --port=8000
            # With every worker down, clients still get an error that says so, and the status page.
            - --ready-without-workers
            {{- range include "lockstep.services" . | fromYamlArray }}
            - {{ printf "--service=%s" . | quote }}
            {{- end }}
            {{- range $settings.workers }}
            - {{ printf "--worker=%s" . | quote }}
            {{- end }}
            - --policy={{ $settings.policy }}
            - --foreign-stall-timeout={{ $settings.stallTimeoutSeconds }}s
            - --foreign-abort-timeout={{ $settings.abortTimeoutSeconds }}s
            - --drain-timeout={{ int $settings.drainTimeoutSeconds }}s
            {{- if eq (toString $settings.continueStreams) "false" }}
            - --no-continue-streams
            {{- end }}
            {{- if $settings.observeOnly }}
            - --observe-only
            {{- end }}
            {{- if $settings.tlsSecret }}
            - --ssl-certfile=/tls/tls.crt
            - --ssl-keyfile=/tls/tls.key
            {{- end }}
            {{- range $settings.extraArgs }}
            - {{ quote . }}
            {{- end }}
          {{- if or $settings.apiKeySecret $settings.workerApiKeySecret $settings.extraArgs }}
          env:
            {{- if $settings.extraArgs }}
            # A flag in extraArgs replaces an earlier one.
            - {name: LOCKSTEP_LAST_FLAG_WINS, value: "1"}
            {{- end }}
            {{- range $variable, $secret := dict
              "LOCKSTEP_API_KEY" $settings.apiKeySecret
              "LOCKSTEP_WORKER_API_KEY" $settings.workerApiKeySecret }}
            {{- with $secret }}
            - name: {{ $variable }}
              valueFrom:
                secretKeyRef: {name: {{ quote .name }}, key: {{ .key | default "api-key" | quote }}}
            {{- end }}
            {{- end }}
          {{- end }}
          ports:
            - {name: http, containerPort: 8000}
          readinessProbe:
            httpGet: {path: /readyz, port: http, scheme: {{ $scheme }}}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 2
          livenessProbe:
            httpGet: {path: /livez, port: http, scheme: {{ $scheme }}}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 6
            # A process that fails this cannot drain either.
            terminationGracePeriodSeconds: 10
          lifecycle:
            preStop:
              sleep: {seconds: {{ $preStopSeconds }}}
      {{- with $settings.tlsSecret }}
          # The whole Secret: the kubelet does not renew a subPath.
          volumeMounts:
            - {name: tls, mountPath: /tls, readOnly: true}
      volumes:
        - name: tls
          secret: {secretName: {{ quote . }}}
      {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "lockstep.labels" . | nindent 4 }}
    app.kubernetes.io/component: router
  {{- with $settings.service.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ $settings.service.type }}
  selector: {{- include "lockstep.routerSelector" . | nindent 4 }}
  ports:
    - {name: http, port: 8000, targetPort: http, appProtocol: {{ lower $scheme }}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "lockstep.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "lockstep.routerSelector" . | nindent 6 }}
{{- end }}
