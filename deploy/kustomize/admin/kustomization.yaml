# Gives workers an address for purges, and closes the admin port to everyone else but Prometheus.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - service.yaml
  - network-policy.yaml
