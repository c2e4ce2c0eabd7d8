apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "seawall.name" . }}
  labels: {{- include "seawall.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "seawall.selector" . | nindent 6 }}
