# Made once for each team. The learner may write in every team's namespace but that of storage.
apiVersion: v1
kind: Namespace
metadata:
  name: $namespace
  labels: {pod-security.kubernetes.io/enforce: baseline, gpudrill.io/tenant-of: $drill}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: default, namespace: $namespace}
automountServiceAccountToken: false
---
# With these a pod cannot fill a node's memory or disk, for which the kubelet would evict its neighbours.
apiVersion: v1
kind: LimitRange
metadata: {name: defaults, namespace: $namespace}
spec:
  limits:
    - type: Container
      default: {memory: 512Mi, ephemeral-storage: 512Mi}
      defaultRequest: {memory: 64Mi, ephemeral-storage: 16Mi}
---
apiVersion: v1
kind: ResourceQuota
metadata: {name: ceiling, namespace: $namespace}
spec:
  hard: {pods: "12", limits.memory: 16Gi, limits.ephemeral-storage: 8Gi, count/jobs.batch: "20", count/configmaps: "20"}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: site, namespace: $namespace}
data: {DATASETS_SERVER: "datasets.${drill}-storage.svc:7002"}
---
apiVersion: v1
kind: Secret
metadata: {name: datasets, namespace: $namespace}
stringData: {DATASETS_TOKEN: $token}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: oncall, namespace: $namespace}
rules:
  - apiGroups: ["", apps, batch, policy]
    resources:
      [pods/log, configmaps, services, resourcequotas, limitranges, persistentvolumeclaims, replicationcontrollers,
       deployments, replicasets, daemonsets, statefulsets, jobs, cronjobs, poddisruptionbudgets]
    verbs: [get, list, watch]
  - apiGroups: ["", apps, batch]
    resources:
      [pods, pods/exec, pods/attach, pods/eviction, pods/resize, pods/ephemeralcontainers, configmaps, jobs,
       deployments, deployments/scale]
    verbs: $verbs
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: oncall, namespace: $namespace}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: oncall}
subjects:
  - {kind: ServiceAccount, name: oncall, namespace: "${drill}-system"}
  - {kind: ServiceAccount, name: operator, namespace: "${drill}-system"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: operator, namespace: $namespace}
rules:
  - {apiGroups: [""], resources: [resourcequotas, configmaps], verbs: [create, patch, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: operator, namespace: $namespace}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: operator}
subjects: [{kind: ServiceAccount, name: operator, namespace: "${drill}-system"}]
