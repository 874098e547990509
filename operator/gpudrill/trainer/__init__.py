"""The workloads for real GPUs: a data set server, a loader, a bulk reader and a trainer.

    serve --(TCP)--> load --(files in shared memory)--> train
          --(TCP)--> export

Only `model` needs more than the standard library. The operator learns how they are doing from their logs: see `facts`.
"""
