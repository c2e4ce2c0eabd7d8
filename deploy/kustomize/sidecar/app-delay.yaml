# How long the app outlives the start of Seawall's drain: drain.delay plus origin.queue.wait.
# Only Kustomize reads this object.
apiVersion: seawall/v1
kind: AppDelay
metadata:
  name: app-delay
  annotations:
    config.kubernetes.io/local-config: "true"
sleep:
  seconds: 10
