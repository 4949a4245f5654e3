"""Reads paths as a shell would. `Path`'s own methods raise for some of what a user can type."""

import os
from pathlib import Path


def expanded(name: str | os.PathLike[str]) -> Path:
    """Return the path with its ~ expanded. If that names no user's home, as in ~draft.py, it stays."""
    return Path(os.path.expanduser(name))  # noqa: PTH111


def is_file(path: Path) -> bool:
    """Return whether there is such a file. A name that is too long, or in a closed folder, is of none."""
    return os.path.isfile(path)  # noqa: PTH113


def names_a_file(text: str) -> bool:
    """Return whether the typed text is a file's path. Unlike a `Path`, it keeps a final slash, which no file's has."""
    return os.path.basename(text) not in ("", ".") and is_file(expanded(text))  # noqa: PTH119
