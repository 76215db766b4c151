apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: opwire
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: opwire
