version: 1
page: GPUUnderused
cause: storage-contention
title: Another tenant's bulk reads saturated the data set's server
basis: >-
  In https://github.com/horovod/horovod/issues/824 distributed training slowed with neither CPU nor GPU at its limit,
  and the cause was the NFS share.
vars:
  streams: {one_of: [24, 32]}
difficulty:
  hard: {vars: {streams: {one_of: [14]}}}
steps:
  - ago: 0
    note: Research submitted $job again, with nothing changed that matters.
    run: {manifest: vit-pretrain}
  - ago: 0
    note: Analytics started $reader with $streams streams and no rate limit, which filled the file server.
    run:
      manifest: corpus-export
      edit:
        spec:
          template:
            spec:
              containers:
                - {name: export, args: [export, "--server=$(DATASETS_SERVER)", --streams=$streams, --bwlimit=0]}
