apiVersion: v1
kind: Service
metadata:
  name: seawall-admin
spec:
  selector: {seawall: enabled}
  ports:
    - {name: admin, port: 9090, targetPort: 19090}
