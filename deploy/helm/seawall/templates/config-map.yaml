{{- $_ := required "config.origin.url is required: the address of your API's Service" .Values.config.origin.url -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "seawall.name" . }}
  labels: {{- include "seawall.labels" . | nindent 4 }}
data:
  seawall.yaml: | {{- toYaml .Values.config | nindent 4 }}
  {{- with .Values.files }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
