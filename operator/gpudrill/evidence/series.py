"""The fact in one sample of a reading, whether Prometheus computed it or it came from an exporter's page."""

import math
from collections.abc import Mapping

from gpudrill.evidence.catalogue import FIELDS, Reading
from gpudrill.evidence.field import About
from gpudrill.schema.facts import Value, gpu_subject

Labels = Mapping[str, str]


def subject_of(about: About, labels: Labels) -> str | None:
    try:
        match about:
            case "gpu":
                return gpu_subject(labels.get("Hostname") or labels["node"], labels["gpu"])
            case "gpu's pod":
                return f"{labels['exported_namespace']}/{labels['exported_pod']}"
            case "port":
                return f"{labels['node']}/{labels['device']}"
            case "volume":
                return (labels.get("export") or labels["device"]).rpartition("/")[2]
            case "node" | "rack":
                return labels[about]
            case _:
                return f"{labels['namespace']}/{labels[about]}"
    except KeyError:
        return None


def value_of(reading: Reading, labels: Labels, number: float) -> Value | None:
    if reading.label:
        return labels.get(reading.label)
    return FIELDS[reading.field].stored(number) if math.isfinite(number) else None
