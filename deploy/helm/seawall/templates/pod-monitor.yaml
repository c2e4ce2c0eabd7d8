{{- if .Values.podMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "seawall.name" . }}
  labels: {{- include "seawall.labels" . | nindent 4 }}
    {{- with .Values.podMonitor.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  selector:
    matchLabels: {{- include "seawall.selector" . | nindent 6 }}
  podMetricsEndpoints:
    - {port: seawall-admin, path: /metrics, interval: 15s}
{{- end }}
