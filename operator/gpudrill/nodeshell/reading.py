"""Which files a command line may read. bashkit does not say, so the line's words have to."""

import fnmatch
import re
from collections.abc import Iterator

from gpudrill.nodeshell import syntax
from gpudrill.nodeshell.tree import Tree, absolute, resolve

_MOST_WORDS = 100
_SHOW_NO_CONTENTS = ("echo", "printf", "ls", "du", "df", "rm", "test", "[", "[[")
_VARIABLE = re.compile(r"\$\{?[A-Za-z_]\w*\}?")


def files_read(line: str, cwd: str, tree: Tree) -> list[str]:
    """Of the files with facts, those that the line names. Failing that, those that its variables may name."""
    tagged = [path for path, entry in tree.items() if entry.sources]
    literal: set[str] = set()
    guessed: set[str] = set()
    for folder, word, walks in _words(line, cwd) if tagged else ():
        if len(literal) + len(guessed) > _MOST_WORDS:
            break
        if "$" not in word:
            path = resolve(tree, absolute(folder, re.sub("^~", "/root", word)))
            literal.update([path, path.rstrip("/") + "/*"] if walks else [path])
        elif _VARIABLE.search(word) and "{print" not in word:
            guessed.add(_VARIABLE.sub("*", word if word[0] == "$" else absolute(folder, word)))
    return _matching(tagged, literal) or _matching(tagged, guessed)


def _words(line: str, cwd: str) -> Iterator[tuple[str, str, bool]]:
    """Each word that may be a path, the folder that it starts from, and whether what lies below it may be read."""
    for command in syntax.commands(line):
        operands = command.words[1:]
        if command.name == "cd":
            cwd = absolute(cwd, re.sub("^~", "/root", operands[-1] if operands else "~"))
            continue
        if command.name in _SHOW_NO_CONTENTS or (command.fed and command.name != "xargs"):
            operands = []
        recursive = "grep" in command.name and any(re.fullmatch(r"-[a-zA-Z]*[rR][a-zA-Z]*", word) for word in operands)
        if recursive:
            operands = [word for word in operands if not word.startswith("-")][1:] or ["."]
        for word in (*operands, *command.files)[:_MOST_WORDS]:
            for choice in _unbraced(word):
                yield cwd, choice, recursive or command.name in ("find", "for")


def _unbraced(word: str) -> list[str]:
    found = re.fullmatch(r"([^{]*)\{([^{}]*,[^{}]*)\}(.*)", word[:1000])
    return [found[1] + choice + found[3] for choice in found[2].split(",")] if found else [word[:1000]]


def _matching(paths: list[str], patterns: set[str]) -> list[str]:
    globs = [pattern for pattern in patterns if re.search(r"[*?\[]", pattern)]
    return [path for path in paths if path in patterns or any(fnmatch.fnmatchcase(path, glob) for glob in globs)]
