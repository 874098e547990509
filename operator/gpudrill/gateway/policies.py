"""Whether deleting a pod goes around a disruption budget."""

from gpudrill.kube.cluster import Cluster
from gpudrill.schema import objects
from gpudrill.schema.objects import Object


def is_protected(cluster: Cluster, pod: Object) -> bool:
    """Whether a disruption budget would refuse the pod's eviction. Only selectors by `matchLabels` are read."""
    return objects.condition(pod, "Ready").get("status") == "True" and any(
        budget["metadata"]["namespace"] == pod["metadata"]["namespace"]
        and (labels := (budget["spec"].get("selector") or {}).get("matchLabels"))
        and labels.items() <= pod["metadata"].get("labels", {}).items()
        and not budget.get("status", {}).get("disruptionsAllowed")
        for budget in cluster.budgets
    )
