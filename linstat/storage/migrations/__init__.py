"""The steps that bring a saved fit from each format version to the next.

A step edits a `linstat.storage.records.Tree` in place, and never imports a stored class. It
also sees the objects inside an old pickle, one at a time: their fields then hold finished objects,
not records.
"""

from collections.abc import Callable
from inspect import isdatadescriptor

from linstat.exceptions import StorageError
from linstat.storage.migrations import designs, regressions, tuned
from linstat.storage.records import Record, Tree
from linstat.stored import FORMAT_VERSION, TAGS, field_names

STEPS: dict[int, list[Callable[[Tree], None]]] = {
    1: [designs.from_format_1, regressions.from_format_1, tuned.from_format_1],
    2: [designs.from_format_2, regressions.from_format_2, tuned.from_format_2],
}


def migrate(tree: Tree, version: int) -> None:
    """Bring `tree` from format `version` to the present one."""
    for old in range(version, FORMAT_VERSION):
        for step in STEPS[old]:
            step(tree)


def migrate_pickled(instance: object, state: dict[str, object], version: int) -> dict[str, object]:
    """Return the present fields of an object that was pickled in format `version`."""
    if version > FORMAT_VERSION:
        raise StorageError("This was pickled by a newer linstat. Upgrade linstat to open it.")
    cls = type(instance)
    # A pickle leaves out the fields that still had the class's default.
    defaults = {name: getattr(cls, name) for name in field_names(cls) if hasattr(cls, name)}
    fields = {name: value for name, value in defaults.items() if not isdatadescriptor(value)}
    tree = Tree(Record(TAGS[cls], fields | state), rowless=False)
    migrate(tree, version)
    tree.root.fields = {
        name: value for name, value in tree.root.fields.items() if name in field_names(cls)
    }
    built = tree.build()
    return {name: getattr(built, name) for name in field_names(cls)}
