apiVersion: v1
kind: Service
metadata:
  name: {{ include "seawall.name" . }}
  labels: {{- include "seawall.labels" . | nindent 4 }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "seawall.selector" . | nindent 4 }}
  ports:
    - {name: http, port: {{ .Values.service.port }}, targetPort: 8080}
