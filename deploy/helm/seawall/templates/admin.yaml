{{- if .Values.admin.enabled }}
apiVersion: v1
kind: Service
metadata:
  name: {{ include "seawall.name" . }}-admin
  labels: {{- include "seawall.labels" . | nindent 4 }}
spec:
  selector: {{- include "seawall.selector" . | nindent 4 }}
  ports:
    - {name: admin, port: 9090, targetPort: 9090}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "seawall.name" . }}
  labels: {{- include "seawall.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "seawall.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 8080}]
    {{- /* To Kubernetes an empty `from` means everyone. */}}
    {{- with .Values.admin.from }}
    - ports: [{port: 9090}]
      from: {{- toYaml . | nindent 8 }}
    {{- end }}
{{- end }}
