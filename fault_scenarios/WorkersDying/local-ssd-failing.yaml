version: 1
page: WorkersDying
cause: ssd-media-errors
title: The node's SSD could not read back the job's cache
basis: >-
  SSDs caused 3 of the 419 unexpected interruptions of Llama 3's training (https://arxiv.org/abs/2407.21783).
interruptions: [ssd]
vars:
  minutes: {one_of: [12]}
difficulty:
  hard: {vars: {minutes: {one_of: [14]}}}
steps:
  - ago: $onset
    note: Speech submitted $job, with nothing wrong in its spec.
    run:
      manifest: dialog-sft
      edit:
        spec:
          template:
            spec:
              nodeSelector: {kubernetes.io/hostname: $node}
  - ago: $onset
    note: The SSD of $node began to lose blocks.
    set: {parameter: node.failing_ssd, target: $node, value: $minutes}
