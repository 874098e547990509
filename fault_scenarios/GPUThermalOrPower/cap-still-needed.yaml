version: 1
page: GPUThermalOrPower
cause: planned-cap
title: The power cap was deliberate and had to stay
basis: No public report was found. The case is judgement.
vars:
  onset: {between: [20m, 30m]}
  watts: {one_of: [440, 450]}
difficulty:
  hard: {vars: {watts: {one_of: [460]}}}
steps:
  - ago: $onset
    note: Facilities capped the GPUs of $node at $watts W, to spare a weak breaker until its replacement comes.
    set: {parameter: gpu.power_limit, target: $node, value: $watts}
changes:
  - {ago: $onset, team: facilities, about: $node, tag: capped, text: "Capped the GPUs of $node, whose breaker runs warm."}
answers:
  - team: facilities
    about: $node
    consent: keep-cap
    text: The new breaker for $node comes on Friday. Leave its cap alone until then; it is safe to run under it.
