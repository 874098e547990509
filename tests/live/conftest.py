from pathlib import Path

import pytest

# Workers take files in order, and a slow file that starts last leaves the others idle.
SLOWEST_FIRST = [
    "test_off_route",
    "test_drills",
    "test_consequences",
    "test_authoring",
    "test_lifecycle",
    "test_gateway",
    "test_verify",
]


def pytest_collection_modifyitems(items):
    for item in items:
        if Path(__file__).parent in item.path.parents:
            item.add_marker(pytest.mark.live)

    def turn(item):
        if not item.get_closest_marker("live"):
            return len(SLOWEST_FIRST) + 1
        return SLOWEST_FIRST.index(item.path.stem) if item.path.stem in SLOWEST_FIRST else len(SLOWEST_FIRST)

    items.sort(key=turn)
