"""Rewrite api.md from the code: `python docs/api_reference.py`."""

import dataclasses
import importlib
import inspect
import re
import typing
from functools import cached_property
from pathlib import Path

from pydantic import BaseModel
from torch import nn

import photonsim

PAGE = Path(__file__).with_name("api.md")
HEAD = """# API

Every public name, after `import photonsim as ps`. `help(name)` gives the types and the whole description.
Bad input raises `ps.InputError`, a `ValueError`.
`python docs/api_reference.py` writes this page from the code.
"""
SECTIONS = {
    "ps": "photonsim",
    **{f"ps.{name}": f"photonsim.{name}" for name in photonsim._PACKAGES},
    "photonsim.calibration.twin": "photonsim.calibration.twin",
}


def public(module):
    """What a package exports, or what a plain module defines."""
    if module is photonsim:
        names = photonsim._HOMES
    else:
        own = [
            name for name, item in vars(module).items() if getattr(item, "__module__", 0) == module.__name__
        ]
        names = getattr(module, "__all__", [name for name in own if not name.startswith("_")])
    items = {name: getattr(module, name) for name in sorted(names, key=str.lower)}
    return {name: item for name, item in items.items() if inspect.isclass(item) or inspect.isfunction(item)}


def signature(function):
    """Without types, and with … for a default that is an object."""
    found = inspect.signature(function)
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for name, parameter in found.parameters.items()
        if name != "self"
    ]
    text = str(found.replace(parameters=parameters, return_annotation=found.empty))
    return re.sub(r"=(<.*?>|[A-Z]\w+\(.*?\))(?=[,)])", "=…", text).replace("'", '"')


def summary(item):
    """The first paragraph of its own docstring."""
    text = item.__doc__ or ""
    if inspect.isclass(item) and text.startswith(f"{item.__name__}("):  # one that Python made up
        return ""
    return " ".join(text.strip().split("\n\n")[0].split())


def fields(kind):
    if issubclass(kind, BaseModel):
        return list(kind.model_fields)
    names = [field.name for field in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else []
    return [name for name in getattr(kind, "_fields", names) if not name.startswith("_")]


def is_ours(item):
    return getattr(item, "__module__", "").startswith("photonsim.")


def classes_in(annotation):
    """Ours, however deep in tuples, lists and unions."""
    if arguments := typing.get_args(annotation):
        return [kind for argument in arguments for kind in classes_in(argument)]
    return [annotation] if inspect.isclass(annotation) and is_ours(annotation) else []


def entry(name, function):
    returns = inspect.signature(function).return_annotation
    shown = re.sub(r"[\w.]+\.", "", inspect.formatannotation(returns))
    head = f"- `{name}{signature(function)}`" + (f" → `{shown}`" if classes_in(returns) else "")
    return ": ".join(filter(None, [head, summary(function)]))


def parts(kind):
    """The plain records among its fields."""
    found = [part for hint in inspect.get_annotations(kind).values() for part in classes_in(hint)]
    return [part for part in dict.fromkeys(found) if not issubclass(part, BaseModel)]


def class_entry(name, kind, known):
    built = not fields(kind) and is_ours(kind.__init__) and not getattr(kind, "_is_protocol", False)
    members = {key: member for key, member in vars(kind).items() if not key.startswith(("_", "model_"))}
    computed = [key for key, member in members.items() if isinstance(member, property | cached_property)]
    values = ", ".join(f"`{key}`" for key in [*fields(kind), *computed])
    text = " ".join(filter(None, [summary(kind), values and f"It has {values}."]))
    yield f"- **`{name}{signature(kind.__init__) if built else ''}`**" + (f": {text}" if text else "")
    inherited = {key for other in known if other is not kind for key in vars(other)} if built else set()
    for key in members:
        if inspect.isroutine(method := getattr(kind, key)) and key not in {
            *computed,
            *inherited,
            *vars(nn.Module),
        }:
            yield "  " + entry(f".{key}", method)


def page():
    lines, seen, results = [HEAD], set(), []
    for title, module in SECTIONS.items():
        lines.append(f"## `{title}`\n")
        for name, item in public(importlib.import_module(module)).items():
            if item in seen:
                continue
            seen.add(item)
            if inspect.isclass(item):
                lines += class_entry(name, item, [photonsim.Bench])
            else:
                lines.append(entry(name, item))
                results += classes_in(inspect.signature(item).return_annotation)
        lines.append("")
    lines.append("## What the calls return\n")
    for kind in dict.fromkeys(kind for kind in results if kind not in seen):
        lines += class_entry(kind.__name__, kind, [])
        lines += [
            f"  {next(class_entry(part.__name__, part, []))}" for part in parts(kind) if part not in seen
        ]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
