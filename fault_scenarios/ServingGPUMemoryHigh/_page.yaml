# Every scenario has the same three changes. Its variables and roles decide whether one of them does harm.
version: 1
page: ServingGPUMemoryHigh
paged_for: $service
skills: [training-and-inference, gpu-monitoring, kubernetes]
vars:
  onset: {between: [20m, 28m]}
  slicing_ago: {between: [34m, 44m]}
  documents: {one_of: ["0"]}
  uptake: {one_of: [Nobody had attached one yet.]}
  timeout: {one_of: ["300"]}
  retries: {one_of: ["3"]}
workloads:
  - manifest: chat-api
    edit:
      spec:
        template:
          spec:
            containers:
              - name: vllm
                args:
                  - --model=llama-8b-instruct
                  - --gpu-memory-utilization=0.9
                  - --max-model-len=32768
                  - --max-num-seqs=160
                  - --disable-uvicorn-access-log
  - {manifest: detr-finetune, placement: pack}
  - {manifest: whisper-finetune, placement: pack}
  - {manifest: report-agent}
roles:
  service: {workload: serving/chat-api}
  frontend: {workload: serving/chat-frontend}
  agent: {workload: analytics/report-agent}
  neighbour: {workload: vision/image-embed}
  node: {emptiest_in: general}
  spare: {emptiest_in: training}
  sliced: {emptiest_in: training}
steps:
  - ago: 74m
    harmless: true
    note: Serving rolled out $service with 0.9 of each GPU's memory, which it took at once and kept.
  - ago: $slicing_ago
    harmless: true
    note: Platform turned on time-slicing on $sliced, four slices to a GPU.
    patch:
      kind: node
      name: $sliced
      merge:
        metadata:
          labels:
            nvidia.com/device-plugin.config: time-sliced
            nvidia.com/gpu.deploy.gpu-feature-discovery: "true"  # a large fleet's training nodes lack it
  - ago: $onset
    note: Vision started $neighbour, which put a busy worker on every GPU of $sliced.
    run: {manifest: image-embed}
  - ago: $onset
    note: Serving let users of $frontend attach documents. $uptake
    patch:
      kind: deployment
      name: $frontend
      merge:
        spec:
          template:
            spec:
              containers:
                - name: client
                  image: registry.example/serving/llm-client:3.5.0
                  env: [{name: DOCUMENT_PERCENT, value: $documents}]
  - ago: $onset
    note: Analytics gave $agent a timeout of $timeout s and set its retries to $retries. Its answers take about 11 s.
    patch:
      kind: deployment
      name: $agent
      merge:
        spec:
          template:
            spec:
              containers:
                - name: client
                  env: [{name: TIMEOUT, value: $timeout}, {name: RETRIES, value: $retries}]
  - {ago: 2m, harmless: true, note: Observability turned on the alert. Memory had been over its threshold all along.}
changes:
  - ago: $release_ago
    team: serving
    text: Raised chat-api's GPU memory utilisation from 0.85 to 0.9.
    created: [serving/chat-api, serving/chat-frontend]
  - {ago: $slicing_ago, team: platform, text: Turned on GPU time-slicing on $sliced for small batch work.}
  - {ago: $onset, team: vision, text: Started image-embed on the time-sliced GPUs.}
  - {ago: $onset, team: serving, text: "Released chat-frontend 3.5, in which users can attach documents."}
  - {ago: $onset, team: analytics, text: Released report-agent with new timeout and retry settings.}
  - {ago: 2m, team: observability, text: Began to page on ServingGPUMemoryHigh.}
answers:
  - team: serving
    about: $service
    consent: change
    allows: [--max-model-len=8192]
    text: >-
      Our target is a first token within 2 s and 30 ms between tokens. If users are suffering, you may add replicas to
      chat-api, roll it onto other GPUs, cap its context at 8,192 tokens, or roll chat-frontend back. Tell us which.
  - team: analytics
    about: $agent
    consent: stop
    allows: [--timeout, --retries]
    text: report-agent writes summaries through chat-api. Roll it back or scale it to zero if it misbehaves, and tell us.
  - team: vision
    about: $neighbour
    consent: move
    text: image-embed takes its work from a queue. Restart, move or pause it as you need; it runs on any time-sliced node.
