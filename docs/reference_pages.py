"""Writes the pages behind reference.rst: one for each class, and one for each section's functions.

A member is documented once, with the class that defines it. A class's page links to those that it
inherits, so a base class that reference.rst does not list gets a page too.
"""

import pkgutil
import re
from pathlib import Path

INDEX = Path(__file__).with_name("reference.rst")
ENTRY = re.compile(r"^   ~?(linstat\.\S+)$", re.MULTILINE)
FOLDER = INDEX.with_suffix("")
SHARED = "Shared with other classes"
# scikit-learn adds these to its subclasses, with links into its own manual.
FOREIGN = ("set_fit_request", "set_score_request")


def sections():
    """Return the objects that each section of the index lists, by their dotted names."""
    parts = re.split(r"^(.+)\n-{3,}$", INDEX.read_text(), flags=re.MULTILINE)[1:]
    return {
        title: {name: pkgutil.resolve_name(name) for name in ENTRY.findall(text)}
        for title, text in zip(parts[::2], parts[1::2], strict=True)
    }


def pages():
    """Return the text of each page, by its name."""
    found, classes = {}, {}
    for title, listed in sections().items():
        own = {each: name for name, each in listed.items() if has_page(each)}
        classes |= own
        if rest := {name: each for name, each in listed.items() if each not in own}:
            found[re.sub(r"\W+", "-", title.lower())] = functions_page(title, rest)
    heirs = {}
    for cls in classes:
        for base in dict.fromkeys(homes(cls).values()):
            if base not in classes:
                heirs.setdefault(base, []).append(classes[cls])
    names = classes | {base: f"{base.__module__}.{base.__name__}" for base in heirs}
    found |= {name: class_page(cls, names) for cls, name in classes.items()}
    return found | {names[base]: base_page(names[base], each) for base, each in heirs.items()}


def has_page(value):
    return isinstance(value, type) and not issubclass(value, Exception)


def homes(cls):
    """Return the class that defines each public member."""
    bases = [base for base in reversed(cls.__mro__) if base.__module__.startswith("linstat")]
    members = {name: base for base in bases for name in vars(base)}
    return {k: members[k] for k in sorted(members) if k[0] != "_" and k not in FOREIGN}


def heading(text, rule="="):
    return f"{text}\n{rule * len(text)}\n\n"


def opening(title):
    # Hundreds of entries would swamp the sidebar, so these pages are in no table of contents.
    return f":orphan:\n\n:doc:`Reference </reference>`\n\n{heading(title)}"


def import_line(name):
    module, _, last = name.rpartition(".")
    return f"``from {module} import {last}``\n\n"


def functions_page(title, listed):
    text = opening(title)
    for name, value in listed.items():
        kind = "exception" if isinstance(value, type) else "function"
        text += heading(name.rpartition(".")[2], "-") + import_line(name)
        text += f".. auto{kind}:: {name}\n\n"
    return text


def class_page(cls, names):
    name = names[cls]
    # A class that is listed where it is defined is made by linstat, and not by its users.
    is_imported = name.rpartition(".")[0] != cls.__module__ or name.count(".") <= 2
    text = opening(cls.__name__) + (import_line(name) if is_imported else "")
    own = f".. autoclass:: {name}{'' if is_imported else '()'}\n   :members:\n"
    own += f"   :exclude-members: {', '.join(FOREIGN)}\n\n"
    inherited = {}
    for member, base in homes(cls).items():
        if base is not cls:
            kind = "Methods" if callable(getattr(cls, member)) else "Attributes"
            link = f":py:obj:`~{names[base]}.{member}`"
            inherited.setdefault("Plots" if member.startswith("plot") else kind, []).append(link)
    if not inherited:
        return text + own
    text += f"Its own members come first, and then those `{SHARED.lower()}`_.\n\n{own}"
    listing = "".join(f"{kind}\n   {', '.join(inherited[kind])}\n" for kind in sorted(inherited))
    return text + heading(SHARED, "-") + listing


def base_page(name, heirs):
    links = ", ".join(f":py:class:`~{heir}`" for heir in heirs)
    text = opening("Shared members") + f"These belong to {links}.\n\n"
    return text + f".. autoclass:: {name}()\n   :members:\n"


def write(app=None):
    """Bring the folder up to date, leaving alone the pages that have not changed."""
    FOLDER.mkdir(exist_ok=True)
    wanted = {FOLDER / f"{name}.rst": text for name, text in pages().items()}
    for path in set(FOLDER.glob("*.rst")) - set(wanted):
        path.unlink()
    for path, text in wanted.items():
        if not path.exists() or path.read_text() != text:
            path.write_text(text)


def mend_docstring(app, what, name, value, options, lines):
    """Prepare a docstring for napoleon and for the index."""
    if what == "class" and name not in ENTRY.findall(INDEX.read_text()):
        lines.clear()  # A base class describes itself to developers.
    if not lines:
        return
    # The index would take the dots in a formula for the end of the first sentence.
    lines[0] = lines[0].replace(" ... ", " \N{HORIZONTAL ELLIPSIS} ")
    if what in ("property", "attribute"):
        lines[0] = f": {lines[0]}"  # napoleon takes whatever precedes the first colon for a type.


def setup(app):
    app.connect("autodoc-process-docstring", mend_docstring, priority=400)
    app.connect("builder-inited", write)
    return {"parallel_read_safe": True, "parallel_write_safe": True}
