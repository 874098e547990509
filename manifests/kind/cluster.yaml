# kind's configuration. `gpudrill start` picks free host ports, and repeats the first worker for each node.
apiVersion: kind.x-k8s.io/v1alpha4
kind: Cluster
networking: {apiServerAddress: 127.0.0.1}
kubeadmConfigPatches:
  # kind applies only the first of these two before Kubernetes 1.36, and only the second from then on.
  - |
    kind: ClusterConfiguration
    apiVersion: kubeadm.k8s.io/v1beta3
    # There is one of each, and on a busy laptop they would lose their leases and restart.
    controllerManager: {extraArgs: {leader-elect: "false", kube-api-qps: "100", kube-api-burst: "200"}}
    scheduler: {extraArgs: {leader-elect: "false"}}
    etcd: {local: {extraArgs: {unsafe-no-fsync: "true"}}}
  - |
    kind: ClusterConfiguration
    apiVersion: kubeadm.k8s.io/v1beta4
    controllerManager:
      extraArgs:
        - {name: leader-elect, value: "false"}
        - {name: kube-api-qps, value: "100"}
        - {name: kube-api-burst, value: "200"}
    scheduler: {extraArgs: [{name: leader-elect, value: "false"}]}
    etcd: {local: {extraArgs: [{name: unsafe-no-fsync, value: "true"}]}}
  - |
    kind: KubeletConfiguration
    # A change in a GPU's health reaches the Node in 2 s, not 10.
    nodeStatusUpdateFrequency: 2s
    nodeStatusReportFrequency: 5m
nodes:
  - role: control-plane
    extraPortMappings:
      - {containerPort: 30443, hostPort: 30443, listenAddress: 127.0.0.1}
      - {containerPort: 30080, hostPort: 30080, listenAddress: 127.0.0.1}
  - role: worker
    labels: {gpudrill.io/simulated: "true"}
    kubeadmConfigPatches: ["kind: JoinConfiguration\nnodeRegistration: {name: gpu-01}"]
  - role: worker
    labels: {gpudrill.io/simulated: "true"}
    kubeadmConfigPatches: ["kind: JoinConfiguration\nnodeRegistration: {name: gpu-02}"]
  - role: worker
    labels: {gpudrill.io/simulated: "true"}
    kubeadmConfigPatches: ["kind: JoinConfiguration\nnodeRegistration: {name: gpu-03}"]
  - role: worker
    labels: {gpudrill.io/simulated: "true"}
    kubeadmConfigPatches: ["kind: JoinConfiguration\nnodeRegistration: {name: gpu-04}"]
  - role: worker
    labels: {gpudrill.io/simulated: "true"}
    kubeadmConfigPatches: ["kind: JoinConfiguration\nnodeRegistration: {name: gpu-05}"]
  - role: worker
    labels: {gpudrill.io/simulated: "true"}
    kubeadmConfigPatches: ["kind: JoinConfiguration\nnodeRegistration: {name: gpu-06}"]
