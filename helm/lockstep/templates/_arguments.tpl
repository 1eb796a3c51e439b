{{- define "lockstep.operatorFlags" -}}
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
{{- end }}

{{- define "lockstep.routerFlags" -}}
- --host=0.0.0.0
- --port=8000
# With every worker down, clients still get an error that says so, and the status page.
- --ready-without-workers
{{- range include "lockstep.services" . | fromYamlArray }}
- {{ printf "--service=%s" . | quote }}
{{- end }}
{{- range .Values.routerOnly.workers }}
- {{ printf "--worker=%s" . | quote }}
{{- end }}
- --policy={{ .Values.routerOnly.policy }}
- --foreign-stall-timeout={{ .Values.routerOnly.stallTimeoutSeconds }}s
- --foreign-abort-timeout={{ .Values.routerOnly.abortTimeoutSeconds }}s
- --drain-timeout={{ int .Values.routerOnly.drainTimeoutSeconds }}s
{{- if .Values.routerOnly.observeOnly }}
- --observe-only
{{- end }}
{{- if .Values.routerOnly.tlsSecret }}
- --ssl-certfile=/tls/tls.crt
- --ssl-keyfile=/tls/tls.key
{{- end }}
{{- end }}

{{/* The name of the option that a flag sets, in whatever way it is spelled. */}}
{{- define "lockstep.flagName" -}}
{{- $name := regexReplaceAll "^--?(no-)?" (splitList "=" . | first | lower | replace "_" "-") "" }}
{{- $aliases := dict "tls-cert-file" "ssl-certfile" "tls-key-file" "ssl-keyfile" "shutdown-timeout" "drain-timeout" }}
{{- get $aliases $name | default $name }}
{{- end }}

{{/* Takes the chart's flags, as YAML, and extraArgs. A command refuses a flag that is given twice,
so the chart's gives way to the user's, unless its values add up. */}}
{{- define "lockstep.arguments" -}}
{{- $replaced := list }}
{{- range index . 1 }}
{{- if hasPrefix "-" . }}
{{- $replaced = append $replaced (include "lockstep.flagName" .) }}
{{- end }}
{{- end }}
{{- $replaced = without $replaced "worker" "service" "image-pull-secret" }}
{{- range index . 0 | fromYamlArray }}
{{- if not (has (include "lockstep.flagName" .) $replaced) }}
- {{ quote . }}
{{- end }}
{{- end }}
{{- range index . 1 }}
- {{ quote . }}
{{- end }}
{{- end }}
