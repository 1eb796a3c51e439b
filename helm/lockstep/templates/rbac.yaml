{{- if not (include "lockstep.isRouterOnly" .) }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "lockstep.operatorName" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "lockstep.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ include "lockstep.operatorName" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "lockstep.labels" . | nindent 4 }}
rules:
  - apiGroups: [lockstep.dev]
    resources: [modelservers]
    verbs: [list, watch]
  - apiGroups: [lockstep.dev]
    resources: [modelservers/status]
    verbs: [patch]
  # For the hook in modelserver.yaml.
  - apiGroups: [lockstep.dev]
    resources: [modelservers/scale]
    resourceNames: [{{ .Release.Name | quote }}]
    verbs: [patch]
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [get, list, watch, create, patch]
  - apiGroups: [""]
    resources: [configmaps, serviceaccounts, services]
    verbs: [get, list, watch, create, patch]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [get, list, watch, create, patch]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [rolebindings, roles]
    verbs: [get, list, watch, create, patch]
  # It creates only the idle pod that keeps workers off a node.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch, create, delete]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  # A ModelServer's API key, to read its workers' /status.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get]
  # Only to grant it to the routers.
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, create, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ include "lockstep.operatorName" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "lockstep.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ include "lockstep.operatorName" . }}
subjects:
  - kind: ServiceAccount
    name: {{ include "lockstep.operatorName" . }}
    namespace: {{ .Release.Namespace | quote }}
{{- end }}
