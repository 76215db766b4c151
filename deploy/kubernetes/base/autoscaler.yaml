# Scales on CPU use, which needs only metrics-server. Most of a GPU pod's work is moving bytes.
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: opwire
spec:
  scaleTargetRef:
    apiVersion: apps/v1
    kind: Deployment
    name: opwire
  minReplicas: 2
  maxReplicas: 8
  metrics:
    - type: Resource
      resource:
        name: cpu
        target:
          type: Utilization
          # Of two cores. One worker that is always busy must be enough to pass it.
          averageUtilization: 40
  behavior:
    scaleDown:
      # A pod that leaves takes its compiled kernels with it.
      stabilizationWindowSeconds: 600
