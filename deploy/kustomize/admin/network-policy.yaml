# This also closes the app's own ports, unless another policy opens them.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: seawall
spec:
  podSelector:
    matchLabels: {seawall: enabled}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 18080}]
    - ports: [{port: 19090}]
      from:
        - podSelector:
            matchLabels: {seawall-admin: client}
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: monitoring}
