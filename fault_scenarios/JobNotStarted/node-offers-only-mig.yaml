version: 1
page: JobNotStarted
cause: mig-resource
title: The job asked for a whole GPU on a node that now offers only MIG instances
basis: >-
  No single report is behind this one. With the mixed strategy, NVIDIA's device plugin
  (https://github.com/NVIDIA/k8s-device-plugin) offers each MIG profile as a resource of its own.
skills: [mig, virtualization]
vars:
  onset: {between: [32m, 37m]}
  needs: {one_of: [about 30 GB of one GPU in the training pool]}
steps:
  - ago: 45m
    harmless: true
    note: Platform divided the GPUs of $emptiest with MIG, so that more small jobs would fit.
    patch:
      kind: node
      name: $emptiest
      merge:
        metadata:
          labels:
            nvidia.com/mig.config: all-balanced
            nvidia.com/gpu.deploy.mig-manager: "true"  # a large fleet's training nodes lack these two
            nvidia.com/gpu.deploy.gpu-feature-discovery: "true"
  - ago: 39m
    harmless: true
    note: Vision moved $movable to one of the new instances.
    run:
      manifest: lr-sweep
      edit:
        spec:
          template:
            spec:
              containers: [{name: trainer, resources: {limits: {nvidia.com/gpu: null, nvidia.com/mig-3g.40gb: 1}}}]
  - ago: $onset
    note: Research submitted $job for $emptiest, from a template that still asks for nvidia.com/gpu.
    run:
      manifest: llm-sft
      name: llm-sft-$run
      edit:
        spec:
          template:
            spec:
              priorityClassName: finetune
              nodeSelector: {kubernetes.io/hostname: $emptiest}
              containers:
                - name: trainer
                  args:
                    - --model=llama-3b
                    - --data=/datasets/instructions
                    - --workers=4
                    - --micro-batch-size=2
                    - --checkpoint-dir=/checkpoints/llm-sft
                    - --checkpoint-minutes=30
                  resources:
                    requests: {cpu: "4", memory: 64Gi}
                    limits: {cpu: "12", memory: 64Gi, nvidia.com/gpu: 1}
changes:
  - {ago: 45m, team: platform, about: $emptiest, tag: mig-enabled, text: Turned on MIG on $emptiest for small jobs.}
