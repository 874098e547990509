version: 1
page: MultiNodeSlow
cause: leaf-oversubscribed
title: The job was placed across an oversubscribed leaf switch
basis: No public report stands behind this case. It follows from the arithmetic of a leaf with few uplinks.
steps:
  - ago: $onset
    note: >-
      Research submitted $job again from a template that spreads pods over the racks, so its eight rails had to share
      $uplinks uplinks.
    run:
      manifest: moe-pretrain
      name: llm-pretrain
      placement: spread
      edit:
        spec:
          template:
            spec:
              nodeSelector: {rack: null}
              affinity:
                nodeAffinity:
                  requiredDuringSchedulingIgnoredDuringExecution:
                    nodeSelectorTerms:
                      - matchExpressions: [{key: rack, operator: In, values: [rack-a, rack-b]}]
              topologySpreadConstraints:
                - maxSkew: 1
                  topologyKey: rack
                  whenUnsatisfiable: ScheduleAnyway
                  labelSelector: {matchLabels: {app: llm-pretrain}}
