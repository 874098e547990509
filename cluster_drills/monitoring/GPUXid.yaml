groups:
  - name: GPUXid
    rules:
      # The gauge keeps the last number, so this goes on firing after a fix, as many real rules do.
      - alert: GPUXid
        expr: |
          max by (node, gpu) (DCGM_FI_DEV_XID_ERRORS) > 0
        labels: {severity: page}
        annotations:
          summary: >-
            {{ $labels.node }} GPU {{ $labels.gpu }} reports an Xid error.
