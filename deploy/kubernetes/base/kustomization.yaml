# One GPU a pod. It needs the Secret opwire-token, with the key token, and an image in your own
# registry in place of `opwire`: deploy/up --kubernetes sees to both.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
labels:
  - pairs:
      app.kubernetes.io/name: opwire
    includeSelectors: true
resources:
  - deployment.yaml
  - service.yaml
  - disruption-budget.yaml
  - autoscaler.yaml
