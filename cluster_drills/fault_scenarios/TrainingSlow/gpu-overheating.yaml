version: 1
page: TrainingSlow
cause: gpu-cooling
title: One GPU overheated and slowed its job
basis: >-
  BigScience's BLOOM run lost throughput on 384 GPUs to a single slow one
  (https://github.com/bigscience-workshop/bigscience/blob/master/train/tr11-176B-ml/chronicles.md, 28 April 2022), and
  https://github.com/tensorflow/tensorflow/issues/40042 traced a fading step rate to an overheating GPU.
interruptions: [thermal-interface]
vars:
  share: {between: [0.32, 0.38]}
difficulty:
  hard: {vars: {share: {between: [0.42, 0.46]}}}
steps:
  - ago: 0
    note: The heat sink of $gpu lost contact, and the GPU lowered its clock to stay at its temperature limit.
    set: {parameter: gpu.overheating, target: $gpu, value: $share}
