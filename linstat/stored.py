"""The register of classes that a saved fit may hold.

A class is stored as its tag and its annotated fields. Tags and field names are the file format,
so they outlive any move or renaming of the class. Any change to them needs a step in
`linstat.storage.migrations`. A class that holds rows defines ``__without_rows__``, which returns
what to store in its place when they are removed.
"""

from collections.abc import Callable
from typing import TypeVar

C = TypeVar("C", bound=type)

CLASSES: dict[str, type] = {}
TAGS: dict[type, str] = {}


def stored(tag: str) -> Callable[[C], C]:
    """Let instances of the decorated class be saved under `tag`."""

    def register(cls: C) -> C:
        known = CLASSES.get(tag, cls)
        assert known.__qualname__ == cls.__qualname__, f"the tag {tag!r} is taken"
        CLASSES[tag], TAGS[cls] = cls, tag
        return cls

    return register


def field_names(cls: type) -> list[str]:
    """Return the annotated instance attributes of `cls` and its bases."""
    annotations = {
        name: annotation
        for base in reversed(cls.__mro__)
        for name, annotation in getattr(base, "__annotations__", {}).items()
    }
    return [name for name, annotation in annotations.items() if "ClassVar" not in str(annotation)]
