version: 1
page: GPUThermalOrPower
cause: gpu-cooling
title: One GPU sat at its temperature limit, under a Job with no retry to spare
basis: >-
  Kubernetes counts an evicted pod against its Job's backoffLimit, unless a pod failure policy says otherwise
  (https://kubernetes.io/docs/tasks/job/pod-failure-policy/). The fault is that of heat-sink-loose.
skills: [kubernetes]
difficulty:
  hard: {vars: {loss: {between: [2.5, 2.7]}}}
vars:
  loss: {between: [3.0, 3.6]}
workloads:
  - {manifest: detr-finetune, edit: {spec: {backoffLimit: 0}}}
  - {manifest: whisper-finetune, edit: {spec: {backoffLimit: 0}}}
steps:
  - ago: $onset
    note: >-
      The heat sink of $gpu came loose, and the GPU slowed itself to stay at 87 C. $job, which was on it, had a
      backoffLimit of 0, so the loss of one pod would end it.
    set: {parameter: gpu.cooling_loss, target: $gpu, value: $loss}
