"""The declarations: what they cover, and what it costs to import them."""

import math
import subprocess
import sys

import pytest

from gpudrill.evidence import cluster, gpus, hosts, subjects
from gpudrill.evidence.catalogue import AREAS, FIELDS, READINGS, condense
from gpudrill.evidence.field import Field

KIND_OF = {
    "gpu": subjects.Gpu,
    "node": subjects.Node,
    "port": subjects.Port,
    "volume": subjects.Volume,
    "rack": subjects.Rack,
    **dict.fromkeys(("gpu's pod", "pod", "job_name"), subjects.Workload),
    **dict.fromkeys(("resourcequota", "persistentvolumeclaim", "poddisruptionbudget"), subjects.Resource),
}


def test_no_name_is_declared_twice():
    assert len([found for area in AREAS for found in vars(area).values() if isinstance(found, Field)]) == len(FIELDS)


def test_a_series_is_about_a_kind_of_subject_that_its_field_has():
    for metric, readings in READINGS.items():
        for reading in readings:
            assert KIND_OF[reading.about] in FIELDS[reading.field].subjects, (metric, reading.field)


def test_only_what_people_say_is_testimony():
    assert {name for name, field in FIELDS.items() if field.testimony} == {cluster.CHANGE.name, cluster.CONSENT.name}


def test_the_grader_can_import_the_fields_without_the_heavy_libraries():
    heavy = {"aiohttp", "kubernetes", "numpy", "promql_parser"}
    program = f"import sys, gpudrill.evidence.catalogue; sys.exit(sorted({heavy} & sys.modules.keys()) or 0)"
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize("number", [math.inf, -math.inf, math.nan])
def test_a_number_that_a_record_cannot_hold_is_no_fact(number):
    sound = gpus.TEMPERATURE.of("gpu-01/gpu0", 40)
    assert condense([hosts.CPU_LIMIT.of("default/huge", number), sound]) == [sound]


def test_a_small_printed_value_is_not_rounded_to_zero():
    assert FIELDS["grad.norm"].of("research/clip", 3.2e-5).value == 3.2e-5
