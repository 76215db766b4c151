# Also judges PyTorch and Triton candidates. Whoever has the token can then run any code in a pod.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../base
images:
  - name: opwire
    newTag: gpu-torch
patches:
  - path: deployment.yaml
