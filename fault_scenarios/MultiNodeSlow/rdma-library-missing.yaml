version: 1
page: MultiNodeSlow
cause: tcp-fallback
title: A new image had no RDMA library, and NCCL fell back to TCP
basis: >-
  In https://github.com/sgl-project/sglang/pull/1427 multi-node work ran slowly because the image lacked the verbs
  library, and NCCL chose sockets. https://github.com/NVIDIA/nccl/issues/451 is a similar case.
steps:
  - ago: $onset
    note: Research submitted $job again with an image that has no libibverbs, and NCCL chose TCP.
    run:
      manifest: moe-pretrain
      name: llm-pretrain
      placement: spread
      edit:
        spec:
          template:
            spec:
              containers:
                - {name: trainer, image: "registry.example/ml/trainer:2.8.2-slim"}
