groups:
  - name: JobNotStarted
    rules:
      - alert: JobNotStarted
        expr: |
          count by (namespace, workload) (
            (
              label_replace(kube_pod_info{created_by_kind="Job"}, "workload", "$1", "created_by_name", "(.+)")
              and on (uid) kube_pod_status_unschedulable
              and on (uid) kube_pod_status_unschedulable offset 30m
            )
            or label_replace(
              kube_job_status_active + kube_job_status_succeeded + kube_job_status_failed == 0
              and kube_job_status_active offset 30m == 0
              unless kube_job_status_suspended == 1,
              "workload", "$1", "job_name", "(.+)"
            )
          ) * 0
          + on () group_left ()
          (
            sum(kube_node_status_allocatable{resource="nvidia_com_gpu"})
            - (
              sum(
                kube_pod_container_resource_requests{resource="nvidia_com_gpu", node!=""}
                unless on (uid) kube_pod_status_phase{phase=~"Succeeded|Failed"} == 1
              )
              or vector(0)
            )
          )
        labels: {severity: page}
        annotations:
          summary: >-
            {{ $labels.namespace }}/{{ $labels.workload }} has waited 30 minutes.
            The cluster dashboard shows {{ $value }} unallocated GPUs.
