version: 1
page: GPUUnderused
cause: few-workers
title: The job had one loader worker
basis: >-
  In https://github.com/mlfoundations/open_clip/issues/13 a GPU was mostly idle with one loader worker. Eight workers
  and a slightly larger batch fixed it.
steps:
  - ago: 0
    note: Research submitted $job again from a template that gives it one loader worker.
    run:
      manifest: vit-pretrain
      edit:
        spec:
          template:
            spec:
              containers: [{name: loader, args: [load, "--server=$(DATASETS_SERVER)", --workers=1]}]
  - ago: 0
    note: Analytics started $reader at a modest rate, which harmed nobody.
    run: {manifest: corpus-export}
