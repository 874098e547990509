version: 1
page: TrainingOffReference
cause: silent-corruption
title: One GPU computed wrong gradients and reported no error
basis: >-
  Silent data corruption caused 6 of Llama 3's 419 unexpected interruptions (https://arxiv.org/abs/2407.21783). In
  https://arxiv.org/abs/2509.16293 the vendor's extended diagnostic caught it 70% of the time.
interruptions: [silent-data-corruption]
skills: [gpu-monitoring]
vars:
  erring_for: {between: [28m, 34m]}
  share: {between: [0.55, 0.6]}
difficulty:
  hard: {vars: {share: {between: [0.48, 0.52]}}}
steps:
  - ago: $erring_for
    note: $gpu began to return wrong gradients in some steps, with no Xid and no ECC error.
    set: {parameter: gpu.silent_errors, target: $gpu, value: $share}
