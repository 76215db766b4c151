# Also scales on the requests that wait for a GPU. The cluster must serve opwire_queue_depth as a
# custom metric of pods, as prometheus-adapter does; without it, nothing would ever scale down.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../base
patches:
  - target:
      kind: HorizontalPodAutoscaler
    patch: |-
      - op: add
        path: /spec/metrics/-
        value:
          type: Pods
          pods:
            metric:
              name: opwire_queue_depth
            target:
              type: AverageValue
              averageValue: "2"
