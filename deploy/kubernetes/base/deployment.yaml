apiVersion: apps/v1
kind: Deployment
metadata:
  name: opwire
spec:
  # The autoscaler owns the number of replicas.
  strategy:
    rollingUpdate:
      # An extra pod would wait for ever on a cluster with no spare GPU.
      maxSurge: 0
      maxUnavailable: 1
  template:
    metadata:
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8000"
        prometheus.io/path: /metrics
    spec:
      # Otherwise the Service named opwire sets variables that look like settings.
      enableServiceLinks: false
      automountServiceAccountToken: false
      # The preStop pause, OPWIRE_DRAIN_TIMEOUT, and a margin.
      terminationGracePeriodSeconds: 75
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile:
          type: RuntimeDefault
      tolerations:
        - key: nvidia.com/gpu
          operator: Exists
          effect: NoSchedule
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: opwire
      containers:
        - name: opwire
          image: opwire:gpu
          ports:
            - name: http
              containerPort: 8000
          env:
            - name: OPWIRE_TOKEN_FILE
              value: /run/secrets/opwire/token
            - name: OPWIRE_DRAIN_TIMEOUT
              value: "60"
            # The default counts the node's cores, not the pod's share.
            - name: OPWIRE_RUNNERS
              value: "2"
            - name: OPWIRE_MAX_RUNNER_MEMORY_BYTES
              value: "4294967296"
          resources:
            requests:
              cpu: "2"
              memory: 14Gi
            limits:
              nvidia.com/gpu: 1
              # --max-buffered-bytes each way, --max-job-memory-bytes, the runners, and the rest.
              memory: 22Gi
          # The port opens only once the GPU has passed its self-test.
          startupProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            failureThreshold: 90
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
          lifecycle:
            preStop:
              # New connections keep coming until every node knows that this pod is leaving.
              exec:
                command: [sleep, "5"]
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: token, mountPath: /run/secrets/opwire, readOnly: true}
            - {name: kernel-cache, mountPath: /var/cache/opwire}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: token
          secret:
            secretName: opwire-token
            defaultMode: 0440
        - name: kernel-cache
          emptyDir: {sizeLimit: 2Gi}
        - name: tmp
          emptyDir: {sizeLimit: 1Gi}
