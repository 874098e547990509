"""A runbook's commands, as they read for one incident."""

from gpudrill.content import variables
from gpudrill.schema.record import Record


def commands_of(record: Record, *blocks: str) -> list[str]:
    """The commands of runbook blocks, with this incident's names in place of the variables."""
    names = {name.lower(): value for name, value in variables.shell_variables(record.roles).items()}
    text = "\n".join(record.rules.blocks[block].commands for block in blocks)
    return [str(variables.fill(line, names)) for line in text.splitlines() if line.strip()]
