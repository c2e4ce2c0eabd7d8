# The demo shop behind the sidecar, with a Redis of its own.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: shop
resources:
  - shop.yaml
  - redis.yaml
components:
  - ../sidecar
  - ../traffic
  - ../admin
  # - ../pod-monitor   # needs the Prometheus Operator
configMapGenerator:
  - name: seawall
    files: [seawall.yaml]
    # A fixed name, so that a change is reloaded and restarts no pod.
    options: {disableNameSuffixHash: true}
images:
  - {name: seawall, newName: seawall, newTag: 0.1.0}
