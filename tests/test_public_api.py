"""Pins the public names and signatures. `python -m tests.test_public_api` renews the record."""

import argparse
import enum
import functools
import importlib
import inspect
import re
from pathlib import Path

import attrs

from catlass_py.cli.entry import SUBCOMMANDS
from tests.derived_files import derived_files

RECORD = Path(__file__).parent / "data/public_api.txt"
MODULES = """catlass_py catlass_py.blocks catlass_py.broadcast catlass_py.collective
    catlass_py.cpp catlass_py.device catlass_py.device.vec catlass_py.epilogue
    catlass_py.epilogue.fn
    catlass_py.epilogue.ops catlass_py.errors catlass_py.scheduler catlass_py.testing
    catlass_py.testing.strategies catlass_py.tla catlass_py.tuning""".split()  # noqa: SIM905
# Users read these but never make one, so their constructors are free to change.
ONLY_HANDED_OUT = {"Design", "ElementwisePlan", "Estimate", "Plan", "Schedule", "Tiling"}
ONLY_HANDED_OUT |= {"ConfiguredScheduler", "GlobalTensor", "Problem", "ProblemShape", "Resource"}
ONLY_HANDED_OUT |= {"CompiledKernel", "TileView"}
# The library's packages call these on each other's objects. Users have no need of them.
INTERNAL = {"evaluate", "get_matrix_shape", "get_program", "names", "placed", "with_scalars"}
COMPUTED = (property, functools.cached_property)


class Spelt(str):
    __repr__ = str.__str__


def signature_of(function):
    """Names, kinds and defaults, in a spelling that no Python or NumPy version changes."""
    parameters = []
    for each in inspect.signature(function).parameters.values():
        default = each.default
        if isinstance(default, enum.Enum) or hasattr(default, "family"):
            default = Spelt(default.name)
        elif default is not each.empty and not isinstance(default, (int, float, str, type(None))):
            default = default if default == () else Spelt("...")
        parameters.append(each.replace(annotation=each.empty, default=default))
    return str(inspect.Signature(parameters))


def is_ours(value):
    return str(getattr(value, "__module__", "")).startswith("catlass_py")


def has_own_init(cls):
    return is_ours(cls.__init__) or attrs.has(cls) or hasattr(cls, "_fields")


def members_of(cls, exported):
    """Its methods, properties and nested classes, less those that an exported base accounts for."""
    bases = [base for base in cls.__mro__[1:] if id(base) in exported]
    names = {name for base in cls.__mro__ if is_ours(base) for name in vars(base)}
    names -= INTERNAL
    for name in sorted(name for name in names if name == "__call__" or name[0] != "_"):
        member = getattr(cls, name, None)
        inherited = [getattr(base, name) for base in bases if name in dir(base)]
        is_new = member not in inherited if inspect.isclass(member) else not inherited
        if is_new and (isinstance(member, COMPUTED) or (callable(member) and is_ours(member))):
            yield name, member


def public_objects():
    """Each public name and member. What two modules export is described once."""
    named = [
        (f"{module.__name__}.{name}", getattr(module, name))
        for module in map(importlib.import_module, MODULES)
        for name in sorted(module.__all__)
    ]
    first_path = {id(value): path for path, value in reversed(named)}
    for path, value in named:
        is_first = first_path[id(value)] == path
        yield path, value if is_first else None
        if is_first and inspect.isclass(value):
            for name, member in members_of(value, first_path):
                yield f"{path}.{name}", member


def describe(path, value):
    if isinstance(value, enum.EnumMeta):
        return f"{path}: {', '.join(value.__members__)}"
    if inspect.isclass(value) and value.__name__ in ONLY_HANDED_OUT:
        return path
    if inspect.isclass(value):
        return path + (signature_of(value) if has_own_init(value) else "")
    return path + (signature_of(value) if inspect.isroutine(value) else "")


def subcommands():
    for name in SUBCOMMANDS:
        parser = argparse.ArgumentParser()
        importlib.import_module(f"catlass_py.cli.{name}").add_arguments(parser)
        parsers, flags = [parser], set()
        for each in parsers:
            for action in each._actions:
                flags.update(action.option_strings)
                if isinstance(action, argparse._SubParsersAction):
                    parsers += action.choices.values()
        yield f"catlass-py {name} {' '.join(sorted(flags))}"


def current_api():
    return [describe(*each) for each in public_objects()] + list(subcommands())


def test_the_public_names_and_signatures_are_those_on_record():
    assert current_api() == RECORD.read_text().splitlines()


def test_the_stubs_and_the_manual_follow_the_instruction_table():
    for path, text in derived_files():
        assert path.read_text() == text, "Run `python -m tests.test_public_api`."


def test_every_public_name_has_a_docstring():
    def is_bare(value):
        text = inspect.getdoc(value) or ""
        # A named tuple or a dataclass without one is given its own signature.
        return not text or bool(re.match(r"\w+\(.*\)$", text) and inspect.isclass(value))

    needs_one = [
        (path, value)
        for path, value in public_objects()
        if inspect.isclass(value) or inspect.isroutine(value) or isinstance(value, COMPUTED)
    ]
    assert len(needs_one) > 300
    # An op's docstring says what calling it does.
    bare = [path for path, value in needs_one if is_bare(value) and not path.endswith("__call__")]
    assert not bare, " ".join(bare)


if __name__ == "__main__":
    RECORD.write_text("".join(f"{line}\n" for line in current_api()))
    for path, text in derived_files():
        path.write_text(text)
