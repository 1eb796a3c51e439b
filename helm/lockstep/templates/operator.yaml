{{- if not (include "lockstep.isRouterOnly" .) }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "lockstep.operatorName" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "lockstep.labels" . | nindent 4 }}
    app.kubernetes.io/component: operator
spec:
  replicas: {{ .Values.operator.replicas }}
  selector:
    matchLabels: {{- include "lockstep.operatorSelector" . | nindent 6 }}
  template:
    metadata:
      {{- $labels := include "lockstep.operatorSelector" . | fromYaml }}
      labels: {{- merge $labels .Values.operator.podLabels | toYaml | nindent 8 }}
      {{- with .Values.operator.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "lockstep.operatorName" . }}
      {{- include "lockstep.podSettings" . | nindent 6 }}
      containers:
        - name: operator
          {{- include "lockstep.containerSettings" . | nindent 10 }}
          args:
            - operator
            - --instance={{ .Release.Name }}
            - --host=0.0.0.0
            - --port=8000
            - {{ printf "--image=%s" (include "lockstep.image" .) | quote }}
            {{- with .Values.cudaImage.repository }}
            - {{ printf "--cuda-image=%s:%s" . ($.Values.cudaImage.tag | default $.Values.image.tag) | quote }}
            {{- end }}
            - --image-pull-policy={{ .Values.image.pullPolicy }}
            {{- range .Values.imagePullSecrets }}
            - {{ printf "--image-pull-secret=%s" .name | quote }}
            {{- end }}
            {{- range .Values.operator.extraArgs }}
            - {{ quote . }}
            {{- end }}
          {{- if .Values.operator.extraArgs }}
          env:
            # A flag in extraArgs replaces an earlier one.
            - {name: LOCKSTEP_LAST_FLAG_WINS, value: "1"}
          {{- end }}
          ports:
            - {name: http, containerPort: 8000}
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /livez, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
---
apiVersion: v1
kind: Service
metadata:
  name: {{ include "lockstep.operatorName" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "lockstep.labels" . | nindent 4 }}
    app.kubernetes.io/component: operator
    lockstep.dev/operator: {{ .Release.Name | quote }}
spec:
  selector: {{- include "lockstep.operatorSelector" . | nindent 4 }}
  ports:
    - {name: http, port: 8000, targetPort: http}
---
# The operator fills it in. It is here so that it goes when the release does, which frees the
# operator's unlabelled ModelServers for another.
apiVersion: coordination.k8s.io/v1
kind: Lease
metadata:
  name: lockstep-operator-{{ .Release.Name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "lockstep.labels" . | nindent 4 }}
{{- end }}
