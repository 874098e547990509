version: 1
page: WorkersDying
cause: gpu-oom
title: The longest batches did not fit in GPU memory
basis: >-
  The Acme study (https://arxiv.org/abs/2403.07648) counts running out of memory among the framework's failures. The
  trigger here, a long sequence limit, is our own choice.
interruptions: [software-bug]
vars:
  samples: {one_of: ["4"]}
difficulty:
  hard: {vars: {samples: {one_of: ["3"]}}}
steps:
  - ago: $onset
    note: Speech submitted $job with $samples samples in a pass, too many at its longest sequence length.
    run:
      manifest: dialog-sft
      edit:
        spec:
          template:
            spec:
              nodeSelector: {kubernetes.io/hostname: $node}
              containers:
                - name: trainer
                  args:
                    - --run-name=dialog-sft
                    - --model=llama-3b
                    - --data=/datasets/transcripts
                    - --cache-dir=/cache
                    - --workers=8
                    - --max-seq-len=16384
                    - --micro-batch-size=$samples
                    - --index=array
                    - --checkpoint-dir=/checkpoints/dialog-sft
                    - --checkpoint-minutes=4
  - ago: $onset
    note: Analytics moved $notebook to $node, where it used no GPU.
    run:
      manifest: search-notebook
      edit:
        spec:
          template:
            spec:
              nodeSelector: {kubernetes.io/hostname: $node}
              tolerations: [{key: dedicated, operator: Equal, value: training, effect: NoSchedule}]
