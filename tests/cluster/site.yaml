# What the site had before any drill: its GPU Operator, its device plugin, and someone else's pod on each GPU node.
apiVersion: v1
kind: Namespace
metadata: {name: gpu-operator}
---
apiVersion: nvidia.com/v1
kind: ClusterPolicy
metadata: {name: cluster-policy}
spec:
  cdi: {enabled: true, nriPluginEnabled: true}
  toolkit:
    env: [{name: NRI_MANAGEMENT_CDI_DEVICE_NAMESPACES, value: "drill7-system,drill8-system,drill9-system"}]
---
# Stands in for the Operator's NRI plugin, which gives the driver to a container that asks from an allowed namespace.
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicy
metadata: {name: nri-plugin}
spec:
  failurePolicy: Fail
  reinvocationPolicy: Never
  matchConstraints:
    resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}]
  matchConditions:
    - name: allowed
      expression: request.namespace in ['drill7-system', 'drill8-system', 'drill9-system']
    - name: asks
      expression: >-
        object.metadata.?annotations[?'nvidia.cdi.k8s.io/container.' + object.spec.containers[0].name]
        == optional.of('management.nvidia.com/gpu=all')
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          [JSONPatch{op: 'add', path: '/spec/volumes/-', value: Object.spec.volumes{
             name: 'cdi', hostPath: Object.spec.volumes.hostPath{path: '/var/lib/gpudrill/driver'}}},
           JSONPatch{op: 'add', path: '/spec/containers/0/volumeMounts/-', value: Object.spec.containers.volumeMounts{
             name: 'cdi', mountPath: '/opt/cdi'}}]
---
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicyBinding
metadata: {name: nri-plugin}
spec: {policyName: nri-plugin}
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
            - {name: driver, mountPath: /opt/cdi}
      volumes:
        - {name: plugins, hostPath: {path: /var/lib/kubelet/device-plugins}}
        - {name: gpus, hostPath: {path: /var/lib/gpudrill/stand-in}}
        - {name: driver, hostPath: {path: /var/lib/gpudrill/driver}}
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
