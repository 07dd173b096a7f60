"""Gives the site a page for each public module, from the docstrings of its public names.

It reads live objects, because much of `fn` and `vec`, and each constructor that attrs writes,
exists only at run time.
"""

import enum
import importlib
import inspect
import re

import attrs
import griffe
from mkdocs.structure.files import File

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
    return Spelt(getattr(annotation, "__forward_arg__", inspect.formatannotation(annotation)))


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
    return " ".join(text.split())


def listed(label, names):
    public = [f"`{name}`" for name in names if not name.startswith("_")]
    return [f"{label}: {', '.join(public)}."] if public else []


def entry(name, value):
    """The paragraphs under the heading of one name."""
    if inspect.ismodule(value):
        own = [key for key, each in vars(value).items() if is_ours(each)]
        return [*prose(value), *listed("Names", getattr(value, "__all__", own))]
    if isinstance(value, enum.EnumMeta):
        return [*prose(value), *listed("Members", value.__members__)]
    if inspect.isclass(value) and value.__name__ in ONLY_HANDED_OUT:
        fields = attrs.fields_dict(value) if attrs.has(value) else getattr(value, "_fields", ())
        return [*prose(value), *listed("Attributes", fields)]
    if inspect.isclass(value):
        bases = [base.__name__ for base in value.__bases__ if base not in (object, tuple)]
        form = [call_form(name, value)] if has_own_init(value) else []
        return [*form, *prose(value), *listed("Derives from", bases)]
    if isinstance(value, COMPUTED):
        return ["*Property.* " + "\n\n".join(prose(value))]
    if inspect.isroutine(value):
        return [call_form(name, value), *prose(value)]
    return [f"A constant of type `{type(value).__name__}`."]


def reference_pages():
    modules = {name: importlib.import_module(name) for name in MODULES}
    pages = {name: [f"# `{name}`", *prose(module)] for name, module in modules.items()}
    first_link = {id(module): f"[`{name}`]({name}.md)" for name, module in modules.items()}
    for path, value in public_objects():
        module = max((name for name in MODULES if path.startswith(f"{name}.")), key=len)
        name = path.removeprefix(f"{module}.")
        is_member = "." in name
        pages[module].append(f"{'###' if is_member else '##'} `{name}` {{#{name}}}")
        exported = value if is_member else getattr(modules[module], name)
        if not is_member and id(exported) in first_link:
            pages[module].append(f"See {first_link[id(exported)]}.")
        else:
            first_link[id(exported)] = f"[`{path}`]({module}.md#{name})"
            pages[module] += entry(name.rpartition(".")[2], exported)
    return {module: "\n\n".join(paragraphs) for module, paragraphs in pages.items()}


def on_config(config):
    titles = {module: module.removeprefix("catlass_py.") for module in MODULES}
    config.nav.append({"API": [{title: f"api/{module}.md"} for module, title in titles.items()]})


def on_files(files, config):
    for module, text in reference_pages().items():
        files.append(File.generated(config, f"api/{module}.md", content=text))
