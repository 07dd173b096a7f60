"""Writes a page for each public module, from the docstrings of its public names.

It reads live objects, because much of `fn` and `vec`, and each constructor that attrs writes,
exists only at run time.
"""

import enum
import functools
import importlib
import inspect
import re

import attrs
import griffe

from tests.test_public_api import (
    COMPUTED,
    MODULES,
    ONLY_HANDED_OUT,
    Spelt,
    has_own_init,
    is_ours,
    public_objects,
)

LINE_LENGTH = 80


def spelt(annotation):
    if annotation is inspect.Parameter.empty:
        return annotation
    if isinstance(annotation, str):
        return Spelt(annotation)
    # Attrs takes a field's annotation from its converter, and may wrap it.
    text = re.sub(r"ForwardRef\('(.*?)'.*?\)", r"\1", inspect.formatannotation(annotation))
    return Spelt(re.sub(r"^Optional\[(.*)\]$", r"\1 | None", text))


def short(default):
    """A default as a user would type it, or `...` if it has no such spelling."""
    if default is inspect.Parameter.empty:
        return default
    if isinstance(default, enum.Enum):
        return Spelt(f"{type(default).__name__}.{default.name}")
    if hasattr(default, "family"):
        return Spelt(default.name)
    return default if re.fullmatch(r"[^<]{1,30}", repr(default)) else Spelt("...")


def call_form(name, function):
    signature = inspect.signature(function)
    parameters = [
        each.replace(annotation=spelt(each.annotation), default=short(each.default))
        for each in signature.parameters.values()
        if each.name != "self"
    ]
    result = signature.empty if inspect.isclass(function) else spelt(signature.return_annotation)
    text = name + str(inspect.Signature(parameters, return_annotation=result))
    if len(text) > LINE_LENGTH and parameters:
        # Only a comma between parameters is followed by one of their names, or by a marker.
        starts = "|".join(rf"{each.name}[:=,)]" for each in parameters)
        inside, _, after = text.removeprefix(f"{name}(").rpartition(")")
        lines = re.sub(rf", (?={starts}|[*/])", ",\n    ", inside + ",")
        text = f"{name}(\n    {lines}\n){after}"
    return f"```python\n{text}\n```"


def prose(value):
    """Its docstring as Markdown, with a table for the arguments."""
    docstring = griffe.Docstring(inspect.getdoc(value) or "")
    for section in docstring.parse("google", warnings=False):
        if isinstance(section, griffe.DocstringSectionParameters):
            rows = [f"| `{each.name}` | {one_line(each.description)} |" for each in section.value]
            yield "\n".join(["| Argument | Meaning |", "|---|---|", *rows])
        elif isinstance(section, griffe.DocstringSectionRaises):
            for each in section.value:
                yield f"Raises `{each.annotation}`: {one_line(each.description)}"
        else:
            yield section.value


def one_line(text):
    return " ".join(text.split()).replace("|", "\\|")


def listed(label, names):
    public = [f"`{name}`" for name in names if not name.startswith("_")]
    return [f"{label}: {', '.join(public)}."] if public else []


def is_public(base):
    exporters = map(importlib.import_module, MODULES)
    is_exported = any(getattr(module, base.__name__, None) is base for module in exporters)
    return is_exported or issubclass(base, Exception)


@functools.cache
def source_tree():
    """The package as written. The docstrings of fields and constants exist only there."""
    return griffe.load("catlass_py")


def written_under(attribute):
    return one_line(attribute.docstring.value) if attribute and attribute.docstring else ""


def attributes(cls):
    """A table of its fields. Where the signature shows them, only of those with a docstring."""
    if not attrs.has(cls) and not hasattr(cls, "_fields"):
        return []
    written = source_tree().modules_collection[f"{cls.__module__}.{cls.__qualname__}"].all_members
    names = attrs.fields_dict(cls) if attrs.has(cls) else cls._fields
    notes = {name: written_under(written.get(name)) for name in names if name[0] != "_"}
    rows = [f"| `{name}` | {note} |" for name, note in notes.items() if note]
    table = ["\n".join(["| Attribute | Meaning |", "|---|---|", *rows])] if rows else []
    others = [name for name, note in notes.items() if not note and cls.__name__ in ONLY_HANDED_OUT]
    return [*table, *listed("Other attributes" if rows else "Attributes", others)]


def class_entry(name, cls):
    if isinstance(cls, enum.EnumMeta):
        return [*prose(cls), *listed("Members", cls.__members__)]
    form = [call_form(name, cls)] if has_own_init(cls) and name not in ONLY_HANDED_OUT else []
    bases = [base.__name__ for base in cls.__bases__ if is_public(base)]
    return [*form, *prose(cls), *attributes(cls), *listed("Derives from", bases)]


def module_entry(path, module):
    """A small module such as `tla.arch`, whose names go on the page of its package."""
    own = [name for name, value in vars(module).items() if is_ours(value) and name[0] != "_"]
    constants, paragraphs = [], []
    for name in getattr(module, "__all__", own):
        value = getattr(module, name)
        if inspect.isclass(value) or inspect.isroutine(value):
            heading = f"### `{path.rpartition('.')[2]}.{name}`"
            paragraphs += [heading, *entry(f"{path}.{name}", value)]
        else:
            constants.append(name)
    return [*prose(module), *listed("Constants", constants), *paragraphs]


def entry(path, value):
    """The paragraphs under the heading of one name."""
    name = path.rpartition(".")[2]
    if inspect.ismodule(value):
        return module_entry(path, value)
    if inspect.isclass(value):
        return class_entry(name, value)
    if isinstance(value, COMPUTED):
        return ["*Property.* " + "\n\n".join(prose(value))]
    if inspect.isroutine(value):
        return [call_form(name, value), *prose(value)]
    constant = source_tree().modules_collection[path]
    return [f"*Constant of type `{type(value).__name__}`.* {written_under(constant)}"]


def reference_pages():
    modules = {name: importlib.import_module(name) for name in MODULES}
    pages = {name: [f"# `{name}`", *prose(module)] for name, module in modules.items()}
    first_link = {id(module): f"[`{name}`]({name}.md)" for name, module in modules.items()}
    for path, value in public_objects():
        module = max((name for name in MODULES if path.startswith(f"{name}.")), key=len)
        name = path.removeprefix(f"{module}.")
        is_member = "." in name
        if is_member and name.endswith("__call__") and not value.__doc__:
            continue  # An op's own docstring says what calling it does.
        pages[module].append(f"{'###' if is_member else '##'} `{name}`")
        exported = value if is_member else getattr(modules[module], name)
        if not is_member and id(exported) in first_link:
            pages[module].append(f"See {first_link[id(exported)]}.")
        else:
            first_link[id(exported)] = f"[`{path}`]({module}.md#{name.lower()})"
            pages[module] += entry(path, exported)
    return {module: "\n\n".join(paragraphs) for module, paragraphs in pages.items()}
