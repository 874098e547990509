# The first things that someone new to GPU clusters should be able to do, with the runbooks open.
version: 1
title: Associate
minutes: 30
pass: 2
difficulty: easy
drills:
  - page: JobNotStarted
  - page: [NodeGPUShortfall, GPUXid]
  - page: [TrainingSlow, GPUThermalOrPower]
