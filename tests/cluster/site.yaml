# What the site had before any drill: its device plugin, and someone else's pod on each GPU node.
apiVersion: v1
kind: Namespace
metadata: {name: gpu-operator}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: device-plugin, namespace: gpu-operator}
spec:
  selector: {matchLabels: {app: device-plugin}}
  template:
    metadata: {labels: {app: device-plugin}}
    spec:
      nodeSelector: {accelerator: h100}
      tolerations: [{operator: Exists}]
      terminationGracePeriodSeconds: 1
      containers:
        - name: plugin
          image: localhost/gpudrill-bed:1
          command: [python3, /opt/bed/plugin.py]
          volumeMounts:
            - {name: plugins, mountPath: /var/lib/kubelet/device-plugins}
            - {name: gpus, mountPath: /var/lib/gpudrill/stand-in}
      volumes:
        - {name: plugins, hostPath: {path: /var/lib/kubelet/device-plugins}}
        - {name: gpus, hostPath: {path: /var/lib/gpudrill/stand-in}}
---
apiVersion: v1
kind: Pod
metadata: {name: neighbour-a, namespace: default}
spec:
  nodeName: h100-a.example
  containers: [{name: idle, image: "localhost/gpudrill-bed:1", command: [sleep, infinity]}]
---
apiVersion: v1
kind: Pod
metadata: {name: neighbour-b, namespace: default}
spec:
  nodeName: h100-b.example
  containers: [{name: idle, image: "localhost/gpudrill-bed:1", command: [sleep, infinity]}]
