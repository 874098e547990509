"""The teams' Jobs that the Job controller has given up on. It never starts a failed Job again."""

from gpudrill.controller.incident import Incident
from gpudrill.schema import objects
from gpudrill.schema.effects import Loss
from gpudrill.schema.objects import Object

_OUT_OF_RETRIES = ("BackoffLimitExceeded", "PodFailurePolicy", "FailedIndexes", "MaxFailedIndexesExceeded")


class FailedJobs:
    """Made at the page. It follows every change, since a Job that has failed may be deleted a moment later."""

    def __init__(self, incident: Incident) -> None:
        self._stage = incident.stage
        self.losses: list[Loss] = []
        jobs = incident.stage.cluster.jobs
        self._watched = {job["metadata"]["uid"] for job in jobs if not _has_failed(job)}
        jobs.listen(self._notice)

    def _notice(self, job: Object, _gone: bool) -> None:
        if job["metadata"]["uid"] in self._watched and _has_failed(job):
            self._watched.remove(job["metadata"]["uid"])
            self.losses.append(Loss("job", objects.key(job), self._stage.hardware.now))


def _has_failed(job: Object) -> bool:
    """`FailureTarget` comes as soon as the end is certain, and `Failed` only when the last pod has stopped."""
    conditions = (objects.condition(job, kind) for kind in ("FailureTarget", "Failed"))
    return any(found.get("status") == "True" and found.get("reason") in _OUT_OF_RETRIES for found in conditions)
