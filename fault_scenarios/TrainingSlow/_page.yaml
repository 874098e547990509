version: 1
page: TrainingSlow
paged_for: $job
vars:
  onset: {between: [18m, 28m]}
  fan_ago: {between: [2h, 6h]}
roles:
  job: {workload: research/llm-pretrain}
  gpu: {gpu_of: $job}
  node: {node_of: $gpu}
  rack: {rack_of: $node}
changes:
  - ago: $onset
    team: facilities
    about: $rack
    tag: power-work
    text: Began a short test of one power feed in $rack, with GPU power capped on some nodes while it ran.
  - ago: 11m
    team: facilities
    about: $rack
    tag: power-work-done
    text: Finished the power feed test in $rack. Both feeds are back.
  - {ago: $fan_ago, team: hardware, text: "Inspected the fans and heat sinks in $rack."}
answers:
  - team: facilities
    about: $node
    consent: full-power
    text: The feed test in $rack is over. Every node there may draw full power again.
