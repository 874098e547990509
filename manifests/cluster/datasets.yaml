# The drill's own file server, so that starving a job of input takes nothing from the site's storage. As a DaemonSet
# on one node it stays through a drain.
apiVersion: v1
kind: Service
metadata: {name: datasets, namespace: "${drill}-storage"}
spec:
  selector: {app: datasets}
  ports: [{name: data, port: 7002}]
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: datasets, namespace: "${drill}-storage"}
spec:
  selector:
    matchLabels: {app: datasets}
  template:
    metadata:
      labels: {app: datasets}
    spec:
      priorityClassName: gpudrill-${drill}
      nodeSelector: {gpudrill.io/drill: $drill}
      affinity: $on_one_node
      tolerations: [{operator: Exists, effect: NoSchedule}]
      securityContext: {runAsNonRoot: true, runAsUser: 65532}
      terminationGracePeriodSeconds: 2
      containers:
        - name: server
          image: $image
          args: [serve, --listen=$(POD_IP), --port=7002]
          env: [{name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}]
          envFrom: [{secretRef: {name: datasets}}]
          resources:
            requests: {cpu: 100m}
