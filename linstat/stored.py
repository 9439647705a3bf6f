"""The register of classes that a saved fit may hold.

A class is stored as its tag and its annotated fields. Tags and field names are the file format,
so they outlive any move or renaming of the class. Any change to them needs a step in
`linstat.storage.migrations`. A class that holds rows defines ``__without_rows__``, which returns
what to store in its place when they are removed.
"""

import importlib
from collections.abc import Callable
from typing import Any, TypeVar

C = TypeVar("C", bound=type)

FORMAT_VERSION = 3

CLASSES: dict[str, type] = {}
TAGS: dict[type, str] = {}


def stored(tag: str) -> Callable[[C], C]:
    """Let instances of the decorated class be saved under `tag`."""

    def register(cls: C) -> C:
        known = CLASSES.get(tag, cls)
        assert known.__qualname__ == cls.__qualname__, f"the tag {tag!r} is taken"
        CLASSES[tag], TAGS[cls] = cls, tag
        # A pickle of a test or a prediction holds these classes too, so it says its version.
        state = vars(cls).get("__getstate__", object.__getstate__)
        setattr(cls, "__getstate__", lambda self: (FORMAT_VERSION, state(self)))  # noqa: B010
        setattr(cls, "__setstate__", _restore)  # noqa: B010
        return cls

    return register


def _restore(instance: object, state: Any) -> None:
    version = 1
    if isinstance(state, tuple) and isinstance(state[0], int):
        version, state = state
    fields = {**(state[0] or {}), **state[1]} if isinstance(state, tuple) else state or {}
    if version != FORMAT_VERSION and type(instance) in TAGS:
        # Only an old pickle comes here, and the kernels must not wait for pandas to be imported.
        migrations = importlib.import_module("linstat.storage.migrations")
        fields = migrations.migrate_pickled(instance, fields, version)
    for name, value in fields.items():
        object.__setattr__(instance, name, value)


def field_names(cls: type) -> list[str]:
    """Return the annotated instance attributes of `cls` and its bases."""
    annotations = {
        name: annotation
        for base in reversed(cls.__mro__)
        for name, annotation in getattr(base, "__annotations__", {}).items()
    }
    return [name for name, annotation in annotations.items() if "ClassVar" not in str(annotation)]
