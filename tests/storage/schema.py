"""What each tag stores. `python -m tests.storage.schema` rewrites the snapshot.

A change to the snapshot needs a step in linstat/storage/migrations.
"""

from pathlib import Path

from linstat.derived import kept_names
from linstat.loading import register_classes
from linstat.stored import CLASSES, FORMAT_VERSION, field_names

SNAPSHOT = Path(__file__).with_name("schema.txt")


def schema():
    register_classes()
    lines = [f"format {FORMAT_VERSION}"]
    for tag, cls in sorted(CLASSES.items()):
        if cls.__module__.startswith("linstat."):
            lines += ["", tag, *(f"  {name}" for name in sorted(field_names(cls)))]
            lines += [f"  kept {name}" for name in kept_names(cls)]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    SNAPSHOT.write_text(schema())
