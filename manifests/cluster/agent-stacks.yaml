# What the agent's pod needs besides, by the way in which its node's containers come by the driver.
toolkit: {}
nri:
  metadata:
    annotations: {nvidia.cdi.k8s.io/container.agent: management.nvidia.com/gpu=all}
gke:
  spec:
    containers:
      - name: agent
        volumeMounts: [{name: driver, mountPath: /usr/local/nvidia, readOnly: true}]
    volumes:
      - {name: driver, hostPath: {path: /home/kubernetes/bin/nvidia}}
