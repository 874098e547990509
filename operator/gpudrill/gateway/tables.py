"""Which optional columns of a table reached the learner's screen.

The API server sends every column and every label, and kubectl chooses what to print. The lab's `kubectl` wrapper can
see the flags, and tells the gateway by the ending of its token. Any other client is taken to have shown everything.
"""

VIEWS = ("plain", "wide", "labels", "wide-labels")
# Sets $view from kubectl's arguments. A selector shows what it selects on, as a column would.
CHOOSE_VIEW = """view=
case "$*" in *wide* | *nodeName*) view=wide ;; esac
case "$*" in *show-labels* | *nvidia*) view=${view:+$view-}labels ;; esac
view=${view:-plain}"""


def token_for(token: str, view: str | None) -> str:
    return f"{token}.{view}" if view else token
