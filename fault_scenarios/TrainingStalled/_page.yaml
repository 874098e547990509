version: 1
page: TrainingStalled
paged_for: $job
skills: [networking, magnum-io, system-tools, gpu-monitoring]
vars:
  onset: {between: [11m, 14m]}
  cabling_ago: {between: [50m, 3h]}
  export_ago: {between: [90m, 5h]}
workloads:
  - manifest: llm-pretrain
    fills_pool: true
    edit:
      spec:
        template:
          spec:
            containers:
              - name: trainer
                # With one shard gone, the last rank runs out at step 1500, which is about 14 minutes before the page.
                args:
                  - --model=llama-8b
                  - --data=/datasets/corpus
                  - --shards-per-rank=16
                  - --workers=4
                  - --checkpoint-dir=/checkpoints/llm-pretrain
                  - --checkpoint-minutes=30
                  - --nnodes=$(NNODES)
                env:
                  - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
                  - {name: NVIDIA_MOFED, value: enabled}
                  - {name: NCCL_DEBUG, value: WARN}
                  - {name: TORCH_NCCL_ASYNC_ERROR_HANDLING, value: "0"}
roles:
  job: {workload: research/llm-pretrain}
  gpu: {gpu_of: $job}
  node: {node_of: $gpu}
  port: {port_of: $node}
  rack: {rack_of: $node}
changes:
  - {ago: 40m, team: research, text: Withdrew some documents from the corpus after a takedown request.}
  - {ago: $cabling_ago, team: network, text: "Tidied the InfiniBand cables in $rack."}
  - {ago: $export_ago, team: storage, text: Moved the exports to the second controller of the file server.}
answers:
  - team: research
    about: $job
    consent: resubmit
    allows: [--even-shards]
    text: >-
      A stalled run cannot save, so do not wait for a checkpoint. Move or restart llm-pretrain as you need. If a rank
      has run short of data, submit it again with `--even-shards`, which stops all ranks together, and tell us.
