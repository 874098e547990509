version: 1
page: TrainingSlow
cause: power-limit
title: A maintenance power cap was left on one node
basis: >-
  No public report matches this exactly. ByteDance's ByteRobust paper describes a related case, in which a clock
  setting was left changed.
vars:
  share: {between: [0.3, 0.36]}
difficulty:
  hard: {vars: {share: {between: [0.42, 0.46]}}}
steps:
  - ago: 0
    note: The GPUs of $node were capped for a power feed test, and nobody lifted the cap afterwards.
    set: {parameter: gpu.power_share, target: $node, value: $share}
