apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: seawall
spec:
  selector:
    matchLabels: {seawall: enabled}
  podMetricsEndpoints:
    - {port: seawall-admin, path: /metrics, interval: 15s}
