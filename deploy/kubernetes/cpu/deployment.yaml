apiVersion: apps/v1
kind: Deployment
metadata:
  name: opwire
spec:
  template:
    spec:
      tolerations: null
      containers:
        - name: opwire
          env:
            # Both would count the node's cores, not the pod's share.
            - name: OPWIRE_THREADS
              value: "2"
            - name: OPENBLAS_NUM_THREADS
              value: "2"
            - name: OPWIRE_MAX_REQUEST_BYTES
              value: "268435456"
            - name: OPWIRE_MAX_RESPONSE_BYTES
              value: "268435456"
            - name: OPWIRE_MAX_BUFFERED_BYTES
              value: "536870912"
            - name: OPWIRE_MAX_JOB_MEMORY_BYTES
              value: "1073741824"
            - name: OPWIRE_MAX_RUNNER_MEMORY_BYTES
              value: "2147483648"
          resources:
            requests:
              memory: 3Gi
            limits:
              nvidia.com/gpu: null
              memory: 7Gi
