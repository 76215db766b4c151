# For a cluster with no GPUs: the cpu image, with limits that fit in less memory.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../base
images:
  - name: opwire
    newTag: cpu
patches:
  - path: deployment.yaml
