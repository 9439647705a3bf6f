"""A saved fit as records, which migrations edit and loading compares with the classes."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any

from linstat.derived import CACHE, kept_names
from linstat.exceptions import StorageError
from linstat.stored import CLASSES, field_names


@dataclass(eq=False)
class Record:
    """One stored object. Its values are numbers, arrays, frames, containers and other records."""

    tag: str
    fields: dict[str, Any] = field(default_factory=dict)
    kept: dict[str, Any] = field(default_factory=dict)


Tags = str | Collection[str]


@dataclass(eq=False)
class Tree:
    """A whole saved fit. Only one saved without its rows has kept values."""

    root: Record
    rowless: bool

    def records(self, tags: Tags | None = None) -> list[Record]:
        """Return each record with one of `tags`, or every record, once."""
        found: dict[int, Record] = {}
        waiting: list[object] = [self.root]
        while waiting:
            value = waiting.pop()
            if isinstance(value, Record) and id(value) not in found:
                found[id(value)] = value
                waiting += [value.fields, value.kept]
            elif isinstance(value, dict):
                waiting += value.values()
            elif isinstance(value, list | tuple):
                waiting += value
        wanted = [tags] if isinstance(tags, str) else tags
        return [each for each in found.values() if wanted is None or each.tag in wanted]

    def rename_tag(self, old: str, new: str) -> None:
        """Give the records tagged `old` the tag `new`."""
        for record in self.records(old):
            record.tag = new

    def add_field(self, tags: Tags, name: str, value: object | Callable[[Record], object]) -> None:
        """Add a field, with a constant or a function of the record."""
        for record in self.records(tags):
            record.fields[name] = value(record) if callable(value) else value

    def drop_field(self, tags: Tags, name: str) -> None:
        """Remove a field."""
        for record in self.records(tags):
            del record.fields[name]

    def rename_field(self, tags: Tags, old: str, new: str) -> None:
        """Rename a field."""
        for record in self.records(tags):
            record.fields[new] = record.fields.pop(old)

    def add_kept(self, tags: Tags, name: str, value: object | Callable[[Record], object]) -> None:
        """Add a kept value, which is `linstat.derived.UNAVAILABLE` if only the rows could tell."""
        for record in self.records(tags) if self.rowless else ():
            record.kept[name] = value(record) if callable(value) else value

    def drop_kept(self, tags: Tags, name: str) -> None:
        """Remove a kept value."""
        for record in self.records(tags) if self.rowless else ():
            del record.kept[name]

    def rename_kept(self, tags: Tags, old: str, new: str) -> None:
        """Rename a kept value."""
        for record in self.records(tags) if self.rowless else ():
            record.kept[new] = record.kept.pop(old)

    def build(self) -> Any:
        """Return the fit, if every record has just what its class stores."""
        return self._build(self.root, {})

    def _build(self, value: Any, built: dict[int, object]) -> Any:
        if type(value) in (list, tuple):
            return type(value)([self._build(item, built) for item in value])
        if type(value) is dict:
            return {key: self._build(item, built) for key, item in value.items()}
        if not isinstance(value, Record):
            return value
        if id(value) not in built:
            if value.tag not in CLASSES:
                raise _mismatch(f"it holds an object with the unknown tag {value.tag!r}")
            cls = CLASSES[value.tag]
            _compare(value.tag, "field", value.fields, field_names(cls))
            _compare(value.tag, "kept value", value.kept, kept_names(cls) if self.rowless else [])
            instance: object = object.__new__(cls)
            built[id(value)] = instance
            for name, part in value.fields.items():
                object.__setattr__(instance, name, self._build(part, built))
            if value.kept:
                vars(instance)[CACHE] = self._build(value.kept, built)
        return built[id(value)]


def _compare(tag: str, kind: str, found: Collection[str], expected: Collection[str]) -> None:
    faults = [f"lacks the {kind} {name!r}" for name in expected if name not in found]
    faults += [f"has the unknown {kind} {name!r}" for name in found if name not in expected]
    if faults:
        raise _mismatch(f"its {tag!r} {' and '.join(faults)}")


def _mismatch(fault: str) -> StorageError:
    return StorageError(
        f"The saved fit does not match its format version: {fault}. It was edited, or written by "
        "an unreleased linstat. Open it with the linstat that saved it, or fit it again."
    )
