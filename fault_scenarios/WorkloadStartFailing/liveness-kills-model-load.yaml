version: 1
page: WorkloadStartFailing
cause: probe-too-early
title: The liveness probe killed the server while it loaded a larger model
basis: >-
  In https://github.com/vllm-project/aibrix/issues/772 a serving pod restarted over and over, with probe failures in its
  events while its log showed the model still on its way.
needs: past-probes
skills: [training-and-inference]
vars:
  model: {one_of: [/datasets/models/qwen-14b-instruct]}
roles:
  job: {workload: serving/summary-api}
  node: {node_of: $job}
difficulty:
  hard: {vars: {model: {one_of: [/datasets/models/gemma-12b-instruct]}}}
