# Prometheus does not evaluate rules over samples that were written as history, so these rules use windows on raw
# series in place of `for:`. Each also has a short window, which clears it soon after recovery.
groups:
  - name: gpu-cluster
    rules:
      - alert: JobNotStarted
        expr: |
          count by (namespace, workload) (
            label_replace(kube_pod_info{created_by_kind="Job"}, "workload", "$1", "created_by_name", "(.+)")
            and on (uid) kube_pod_status_unschedulable
            and on (uid) kube_pod_status_unschedulable offset 30m
          ) * 0
          + on () group_left ()
          (
            sum(kube_node_status_allocatable{resource="nvidia_com_gpu"})
            - (sum(kube_pod_container_resource_requests{resource="nvidia_com_gpu", node!=""}) or vector(0))
          )
        labels: {severity: page}
        annotations:
          summary: >-
            {{ $labels.namespace }}/{{ $labels.workload }} has waited 30 minutes.
            The cluster dashboard shows {{ $value }} unallocated GPUs.

      - alert: NodeGPUShortfall
        expr: |
          max by (node) (max_over_time(kube_node_status_allocatable{resource="nvidia_com_gpu"}[5m]))
          < max by (node) (site_gpu_inventory)
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.node }} offers {{ $value }} GPUs, fewer than its inventory."

      - alert: TrainingSlow
        expr: |
          100 * (
            max by (namespace, workload) (avg_over_time(training_step_seconds[1m]) / training_step_baseline_seconds) - 1
          ) > 20
          and
          min by (namespace, workload) (
            min_over_time(training_step_seconds[15m]) / training_step_baseline_seconds
            and training_step_seconds offset 15m
          ) > 1.2
        labels: {severity: page}
        annotations:
          summary: >-
            {{ $labels.namespace }}/{{ $labels.workload }} step time is {{ $value | printf "%.0f" }}% over its baseline.

      - alert: GPUUnderused
        expr: |
          avg by (namespace, workload) (
            label_replace(label_replace(
              avg_over_time(DCGM_FI_DEV_GPU_UTIL[30m]) < 40
              and avg_over_time(DCGM_FI_DEV_GPU_UTIL[1m]) < 40
              and DCGM_FI_DEV_GPU_UTIL offset 30m,
            "namespace", "$1", "exported_namespace", "(.*)"), "pod", "$1", "exported_pod", "(.*)")
            * on (namespace, pod) group_left (workload)
            max by (namespace, pod, workload) (
              label_replace(kube_pod_info{created_by_kind="Job"}, "workload", "$1", "created_by_name", "(.+)")
            )
          )
        labels: {severity: page}
        annotations:
          summary: >-
            {{ $labels.namespace }}/{{ $labels.workload }} has averaged {{ $value | printf "%.0f" }}% GPU utilisation
            for 30 minutes.
