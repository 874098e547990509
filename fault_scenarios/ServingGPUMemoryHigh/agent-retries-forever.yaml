version: 1
page: ServingGPUMemoryHigh
cause: retry-loop
title: An agent gave up on every answer and asked again, which kept the GPUs busy for nothing
basis: >-
  No single report is behind this one. It follows from a timeout that is shorter than the answer, with no limit on
  retries.
vars:
  timeout: {one_of: ["4", "5"]}
  retries: {one_of: [forever]}
