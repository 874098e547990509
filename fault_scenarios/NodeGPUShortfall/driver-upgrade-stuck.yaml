version: 1
page: NodeGPUShortfall
cause: upgrade-stalled
title: A driver upgrade paused the device plugin and could not finish
basis: >-
  In https://github.com/NVIDIA/gpu-operator/issues/2166 the driver could not be replaced under running GPU workloads.
  There it ran in a pod; here it is on the host, and a script does the same steps.
skills: [software-stack]
steps:
  - ago: $onset
    note: An upgrade script paused the GPU Operator's pods on $node, since they hold the driver open.
    patch:
      kind: node
      name: $node
      merge:
        metadata:
          labels:
            nvidia.com/gpu.deploy.operator-validator: paused-for-driver-upgrade
            nvidia.com/gpu.deploy.container-toolkit: paused-for-driver-upgrade
            nvidia.com/gpu.deploy.device-plugin: paused-for-driver-upgrade
            nvidia.com/gpu.deploy.dcgm-exporter: paused-for-driver-upgrade
            nvidia.com/gpu.deploy.gpu-feature-discovery: paused-for-driver-upgrade
            nvidia.com/gpu.deploy.mig-manager: paused-for-driver-upgrade
  - ago: $onset
    note: It installed the new packages, could not unload the module because $job was using it, and gave up.
    set: {parameter: node.stalled_driver_upgrade, target: $node}
changes:
  - {ago: $onset, team: platform, text: "Started upgrading the driver on $node.", about: $node, tag: driver-upgrade}
