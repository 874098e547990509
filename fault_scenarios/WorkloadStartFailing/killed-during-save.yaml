version: 1
page: WorkloadStartFailing
cause: incomplete-checkpoint
title: A trainer was killed while saving, and resumes from half a file
basis: >-
  In https://github.com/petuum/adaptdl/issues/70 a restarted job crashed while loading its checkpoint, and
  https://github.com/facebookresearch/metaseq/issues/53 shows empty and short shards among full ones.
interruptions: [software-bug]
vars:
  written: {between: [0.2, 0.8]}
roles:
  job: {workload: speech/ctc-finetune}
  gpu: {gpu_of: $job}
difficulty:
  hard: {vars: {written: {between: [0.93, 0.97]}}}
steps:
  - ago: $onset
    note: Someone in speech asked $job for a checkpoint, and killed it to restart it before the file was complete.
    set: {parameter: gpu.killed_process, target: $gpu, value: $written}
