version: 1
page: TrainingOffReference
cause: passing-spike
title: A loss spike passed by itself
basis: >-
  In BLOOM's training (https://github.com/bigscience-workshop/bigscience/blob/master/train/tr11-176B-ml/chronicles.md) the
  loss jumped from 2.2 to 5.1 and came back by itself in about 30 steps.
vars:
  spike_ago: {between: [4m, 6m]}
  batches: {one_of: [4]}
difficulty:
  hard: {vars: {batches: {one_of: [3]}}}
steps:
  - ago: $spike_ago
    note: $job read $batches batches whose captions belonged to other images, and then recovered.
    set: {parameter: volume.bad_shard, target: $volume, value: $batches}
