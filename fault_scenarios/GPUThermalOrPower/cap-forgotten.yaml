version: 1
page: GPUThermalOrPower
cause: power-limit
title: A power cap outlived the work that it was set for
basis: No public report was found. The case is judgement.
vars:
  onset: {between: [20m, 30m]}
  watts: {one_of: [440, 450]}
difficulty:
  hard: {vars: {watts: {one_of: [460]}}}
steps:
  - ago: $onset
    note: Facilities capped the GPUs of $node at $watts W to change a breaker, and did not lift the cap afterwards.
    set: {parameter: gpu.power_limit, target: $node, value: $watts}
changes:
  - {ago: $onset, team: facilities, about: $node, tag: capped, text: "Capped the GPUs of $node, whose breaker runs warm."}
  - {ago: 3m, team: facilities, about: $node, tag: power-work-done, text: "Changed the breaker of $node."}
answers:
  - {team: facilities, about: $node, consent: full-power, text: "$node has its new breaker, and may draw full power."}
