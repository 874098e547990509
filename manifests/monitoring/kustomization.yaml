apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
configMapGenerator:
  - name: gpu-alert-rules
    namespace: kube-system
    files: [alerts.yaml]
