version: 1
page: GPUXid
paged_for: $node
skills: [gpu-monitoring, system-tools]
roles:
  job: {workload: research/vit-pretrain}
changes:
  - {ago: 0, team: observability, text: Cleared out alert silences that nobody had renewed.}
answers:
  - team: hardware
    text: >-
      We replace a GPU whose row remapping has failed. After a first memory error, reset it yourselves; we like to hear
      of it, but need do nothing.
