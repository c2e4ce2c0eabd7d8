# Sends the first port of the Service labelled `seawall: enabled` through the sidecar.
# Add it only when every pod has the sidecar: a Service changes at once, and pods one by one.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: Service, labelSelector: seawall=enabled}
    # A number, since not every controller looks for a port's name among the sidecars.
    patch: |
      - {op: add, path: /spec/ports/0/targetPort, value: 18080}
