"""`docs/api.md` is made from the docstrings. `UPDATE_GENERATED=1` writes it anew."""

import inspect
import os
import re
from pathlib import Path

import strew
import strew.distributed
import strew.torch
import strew.torch.backend
import strew.torch_scatter

PAGE = Path(__file__).parents[2] / "docs" / "api.md"
MODULES = [strew, strew.torch, strew.torch.backend, strew.torch_scatter, strew.distributed]


def signature(function):
    """Without types, which each release of Python prints in its own way."""
    own = inspect.signature(function)
    parameters = [parameter.replace(annotation=parameter.empty) for parameter in own.parameters.values()]
    parameters = [parameter for parameter in parameters if parameter.name != "self"]
    return str(own.replace(parameters=parameters, return_annotation=own.empty))


def as_markdown(docstring):
    text = re.sub(r"^(>>> .*(?:\n.+)*)", r"```pycon\n\1\n```", docstring, flags=re.MULTILINE)
    text, _, arguments = text.partition("Args:\n")
    arguments = re.sub(r"^    (\w+): ", r"- `\1`: ", arguments, flags=re.MULTILINE)
    return text + re.sub(r"^ +", "  ", arguments, flags=re.MULTILINE)


def members(kind):
    """A line for each public method and property, and for each field that a string describes."""
    lines = []
    for name in sorted(vars(kind)):
        member = getattr(kind, name)
        is_property = inspect.isdatadescriptor(member)
        if not name.startswith("_") and (is_property or callable(member)):
            assert member.__doc__, f"{kind.__name__}.{name} has no docstring"
            call = "" if is_property else signature(member)
            lines.append(f"- `{name}{call}`: {' '.join(member.__doc__.split())}")
    source = inspect.getsource(kind) if hasattr(kind, "__dataclass_fields__") else ""
    for name, text in re.findall(r'^    ([a-z]\w*): .*\n(?:    """(.*)""")?', source, re.MULTILINE):
        lines.append(f"- `{name}`: {text}" if text else f"- `{name}`")
    return "\n".join(lines)


def entry(module, name):
    item = getattr(module, name)
    if not inspect.isclass(item) and not inspect.isroutine(item):
        return f"### `{name}`\n\nOne of {', '.join(f'`{word!r}`' for word in item.__args__)}."
    assert item.__doc__, f"{module.__name__}.{name} has no docstring"
    has_own_constructor = inspect.isclass(item) and "__init__" in vars(item) and not hasattr(item, "__dataclass_fields__")
    call = signature(item) if has_own_constructor or not inspect.isclass(item) else ""
    parts = [f"### `{name}{call}`", as_markdown(inspect.getdoc(item)), members(item) if inspect.isclass(item) else ""]
    return "\n\n".join(filter(None, parts))


def page():
    parts = [
        "# Python reference",
        "This page is generated from the docstrings. [python.md](python.md) explains how the parts fit.",
    ]
    for module in MODULES:
        parts += [f"## `{module.__name__}`", inspect.getdoc(module).partition("\n\n")[0]]
        parts += [entry(module, name) for name in module.__all__]
    return "\n\n".join(parts) + "\n"


def test_the_reference_is_up_to_date():
    if os.environ.get("UPDATE_GENERATED"):
        PAGE.write_text(page())
    assert PAGE.read_text() == page(), "run the test with UPDATE_GENERATED=1"
