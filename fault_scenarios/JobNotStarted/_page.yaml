version: 1
page: JobNotStarted
paged_for: $job
vars:
  onset: {between: [32m, 40m]}
  run: {between: [104, 987]}
  template_ago: {between: [50m, 5h]}
roles:
  job: {workload: research/llm-sft-$run}
  movable: {workload: vision/lr-sweep}
  pinned: {workload: speech/asr-eval}
  node: {node_of: $movable}
  emptiest: {emptiest_in: training}
changes:
  - {ago: $template_ago, team: research, text: Moved fine-tuning jobs to a new job template.}
  - {ago: 2h, team: platform, text: Allowed small evaluation and sweep jobs into the training pool.}
answers:
  - team: research
    about: $job
    consent: resubmit
    text: >-
      llm-sft-$run needs all eight GPUs of one training node. If its spec is wrong, correct it and submit it again, and
      tell us so that we fix the template.
  - team: vision
    about: $movable
    consent: move
    text: lr-sweep saves every four minutes. Move it whenever you like, but it has to keep running somewhere.
  - team: speech
    about: $pinned
    consent: keep
    text: Do not move asr-eval. It cannot checkpoint, and tomorrow's release waits for its result.
