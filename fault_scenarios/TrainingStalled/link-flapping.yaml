version: 1
page: TrainingStalled
cause: link-flap
title: An InfiniBand link dropped for longer than NCCL would wait
basis: >-
  ByteDance's MegaScale paper (https://arxiv.org/abs/2402.15627, section 6.3) traces stalls to interfaces that went
  down and came back, because of poor signal quality between adapter, cable and switch.
interruptions: [network-switch-or-cable]
vars:
  seconds: {between: [50, 80]}
difficulty:
  hard: {vars: {seconds: {between: [34, 40]}}}
steps:
  - ago: $onset
    note: A marginal optic took $port down for $seconds seconds. The retries ran out after 30, and the job hung.
    set: {parameter: port.flapping, target: $port, value: $seconds}
