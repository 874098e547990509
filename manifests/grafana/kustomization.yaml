apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
configMapGenerator:
  - name: gpudrill-dashboards
    files: [incident.json, fleet.json, job.json, gpu.json, fabric.json, storage.json, serving.json, cluster.json]
    options: {disableNameSuffixHash: true, labels: {grafana_dashboard: "1"}}
