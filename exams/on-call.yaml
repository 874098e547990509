# A bad shift: one incident from each part of the cluster, and two at the rates of a large training run.
version: 1
title: On-call
minutes: 120
pass: 6
drills:
  - page: [JobNotStarted, WorkloadStartFailing]
  - page: [TrainingSlow, GPUThermalOrPower]
    difficulty: hard
  - page: [MultiNodeSlow, TrainingStalled]
  - page: [GPUUnderused, ServingGPUMemoryHigh]
    difficulty: hard
  - page: [WorkersDying, TrainingOffReference]
  - page: [GPUXid, NodeGPUShortfall, GPUMetricsMissing]
    difficulty: hard
  - mix: production
    count: 2
