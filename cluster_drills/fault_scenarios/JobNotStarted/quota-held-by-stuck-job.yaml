version: 1
page: JobNotStarted
cause: quota-held
title: A job that could not start held the team's quota
basis: >-
  In https://github.com/kubernetes-sigs/kueue/issues/8309 jobs waited beside 40 free GPUs, behind one that wanted
  another type. That was a strict queue; a ResourceQuota does the same, because it counts pending pods.
steps:
  - ago: 0
    note: Research submitted $sibling again with a node selector that no node matches. Its pending pod took the quota.
    run:
      manifest: vit-pretrain
      edit:
        spec:
          template:
            spec:
              nodeSelector: {nvidia.com/gpu.product: Tesla-K80}
  - ago: 0
    harmless: true
    note: The scheduler turned that pod down.
  - ago: 0
    note: Research submitted $job, and the quota refused its pod.
    run: {manifest: vit-finetune}
