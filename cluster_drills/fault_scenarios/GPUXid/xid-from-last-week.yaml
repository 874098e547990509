version: 1
page: GPUXid
cause: stale-alert
title: The alert was about an error from last week
basis: >-
  In https://github.com/NVIDIA/dcgm-exporter/issues/500 the Xid metric stayed non-zero after the GPU had recovered,
  until the exporter was restarted.
vars:
  days: {between: [6, 8]}
steps:
  - ago: 0
    harmless: true
    note: The gauge of $gpu still held Xid 43, from a job's bad address $days days earlier, when its silence was removed.
    set: {parameter: gpu.old_exception, target: $gpu, value: $days}
