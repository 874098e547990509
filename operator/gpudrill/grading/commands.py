"""A runbook's commands, as they read for one incident."""

from gpudrill.content import variables
from gpudrill.grading.case import Case


def commands_of(case: Case, *blocks: str) -> list[str]:
    """The commands of runbook blocks, with this incident's names in place of the variables."""
    names = {name.lower(): value for name, value in variables.shell_variables(case.roles).items()}
    text = "\n".join(case.rules.blocks[block].commands for block in blocks)
    return [str(variables.fill(line, names)) for line in text.splitlines() if line.strip()]
