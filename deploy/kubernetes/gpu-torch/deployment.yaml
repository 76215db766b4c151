apiVersion: apps/v1
kind: Deployment
metadata:
  name: opwire
spec:
  # A node's first pull of this image can take longer than the default of ten minutes.
  progressDeadlineSeconds: 1800
  template:
    spec:
      containers:
        - name: opwire
          env:
            - name: OPWIRE_ALLOW_KERNELS
              value: "1"
            # It covers a candidate's compilers too.
            - name: OPWIRE_MAX_RUNNER_MEMORY_BYTES
              value: "8589934592"
            # The first call of a load_inline candidate builds it, which can take minutes.
            - name: OPWIRE_CASE_TIMEOUT
              value: "600"
            # Both would count the node's cores, not the pod's share.
            - name: OMP_NUM_THREADS
              value: "2"
            - name: OPENBLAS_NUM_THREADS
              value: "2"
          resources:
            requests:
              memory: 24Gi
              ephemeral-storage: 13Gi
            limits:
              # There are --runners for candidates, and as many again for devices.
              memory: 48Gi
      volumes:
        # Kernels, --max-build-cache-bytes, and --max-runner-file-bytes for each candidate.
        - name: kernel-cache
          emptyDir: {sizeLimit: 8Gi}
        - name: tmp
          emptyDir: {sizeLimit: 5Gi}
