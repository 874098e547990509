version: 1
page: WorkersDying
cause: host-maintenance
title: Unannounced firmware work kept rebooting the job's node
basis: >-
  Unplanned host maintenance caused 32 of the 419 unexpected interruptions of Llama 3's training
  (https://arxiv.org/abs/2407.21783). The paper does not say what the work was.
interruptions: [host-maintenance]
vars:
  minutes: {one_of: [12]}
difficulty:
  hard: {vars: {minutes: {one_of: [14]}}}
steps:
  - ago: $onset
    note: Speech submitted $job, with nothing wrong in its spec.
    run:
      manifest: dialog-sft
      edit:
        spec:
          template:
            spec:
              nodeSelector: {kubernetes.io/hostname: $node}
  - ago: $onset
    note: Hardware began urgent firmware work on $node, which they believed to be drained.
    set: {parameter: node.maintenance, target: $node, value: $minutes}
answers:
  - team: hardware
    about: $node
    consent: maintenance
    text: >-
      We are installing an urgent firmware bundle on $node, which our ticket lists as drained. Each part needs a reboot,
      and it is not safe to stop halfway. Keep work off the node until we hand it back.
