version: 1
page: TrainingOffReference
cause: overfitting
title: The run memorised a small subset of its data
basis: Judgement. No public incident was found.
vars:
  slip: {one_of: ["which still has a smoke test's small share of the data"]}
  data_fraction: {one_of: ["0.008", "0.01"]}
difficulty:
  hard: {vars: {data_fraction: {one_of: ["0.02"]}}}
