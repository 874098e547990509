version: 1
page: JobNotStarted
cause: quota-in-use
title: The team was using all of its quota, and nothing was wrong
basis: >-
  No single report is behind this one. It follows from how quotas work
  (https://kubernetes.io/docs/concepts/policy/resource-quotas/).
steps:
  - ago: 0
    note: Research submitted $job while $sibling was training on the one GPU of their quota.
    run: {manifest: vit-finetune}
