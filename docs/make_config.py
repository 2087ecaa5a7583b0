"""Writes config.md from the schemas: `python docs/make_config.py`. A key's meaning is the string below its field."""

import ast
import functools
import inspect
import sys
import textwrap
import typing
from itertools import pairwise
from pathlib import Path

import yaml
from pydantic import TypeAdapter

from unraster.configs.loader import RECIPES
from unraster.configs.model_schema import schema_for_model
from unraster.configs.schema import SCHEMAS, Config, Section

INTRODUCTION = """# Config keys

<!-- Written by docs/make_config.py. -->

```bash
unraster train --config afm mine.yaml --override train.epochs 20 model.widths '[48, 96]'
```

`--config` takes YAML files and the names of shipped recipes. Later ones win, and `--override KEY VALUE ...` overrides
all. A file that stands alone needs `task`, `data.data_path` and a length. Keys ignore letter case, an unknown key is an
error, and a relative path starts from the working folder.
"""
RECIPE_LIST = (
    "The recipes are {}. Each is a short file in `configs/`, with a length and what differs from the defaults."
)
PARTS = [
    ("AFM", "afm", "propose_refine", "Lengths are in Å. [Design](design.md#the-afm-model) explains the model."),
    (
        "AFM with the published Relationformer",
        "afm",
        "relationformer",
        "The keys of `data` and `augment` are as above.",
    ),
    ("Roads and vessels", "roads", None, "[Labels](labels.md) explains the data keys."),
    ("Scenes", "scenes", None, "See [scene graphs](scenes.md)."),
    ("Audio", "audio", None, "Times are in seconds, and frequencies in hertz. See [audio](audio.md)."),
    ("Grasps", "grasps", None, "Lengths are in metres. See [grasps](grasps.md)."),
    ("Matching", "matching", None, "Lengths are in radar pixels. See [matching](matching.md)."),
    ("Goodness", "goodness", None, "Its data is a matcher's results."),
    ("Outliers", "outliers", None, "The keys of `data` and `loss` are as for goodness."),
    ("Multitask", "multitask", None, "See [several maps of a photograph](multitask.md)."),
]


@functools.cache
def meanings(module):
    found = {}
    for owner in ast.parse(inspect.getsource(sys.modules[module])).body:
        for field, text in pairwise(owner.body if isinstance(owner, ast.ClassDef) else ()):
            if isinstance(field, ast.AnnAssign) and isinstance(text, ast.Expr):
                found[owner.name, field.target.id] = text.value.value
    return found


def keys(schema):
    """By key: its default and its meaning."""
    found = {}
    for section, holder in schema.model_fields.items():
        kind = holder.annotation
        for name, field in kind.model_fields.items() if issubclass(kind, Section) else ():
            meaning = next(
                filter(None, (meanings(each.__module__).get((each.__name__, name)) for each in kind.__mro__))
            )
            if (
                typing.get_origin(field.annotation) is typing.Literal
                and len(choices := typing.get_args(field.annotation)) > 1
            ):
                meaning = ", ".join(f"`{each}`" for each in choices) + f": {meaning}"
            found[f"{section}.{name}"] = "required" if field.is_required() else shown(field), meaning
    return found


def shown(field):
    value, adapter = field.get_default(call_default_factory=True), TypeAdapter(field.rebuild_annotation())
    if isinstance(value, dict):  # a recipe's weights are filled in as they are checked
        value = adapter.validate_python(value)
    if value in (None, "", (), {}):
        return ""
    text = yaml.safe_dump([adapter.dump_python(value, mode="json", warnings=False)], default_flow_style=True, width=999)
    return f"`{text.strip()[1:-1]}`"


def table(rows):
    return "\n".join(
        [
            "| key | default | meaning |",
            "|---|---|---|",
            *(f"| `{key}` | {' | '.join(row)} |" for key, row in rows.items()),
        ]
    )


def page():
    common, earlier = keys(Config), {}
    recipes = ", ".join(f"`{path.stem}`" for path in sorted(RECIPES.glob("*.yaml")))
    parts = [
        INTRODUCTION + "\n" + textwrap.fill(RECIPE_LIST.format(recipes), 120) + "\n",
        "## Every task\n",
        table(common) + "\n",
    ]
    for title, task, model, remark in PARTS:
        found = keys(schema_for_model(SCHEMAS.get(task), model) if model else SCHEMAS.get(task))
        # A part that follows its sibling repeats none of its keys.
        known = common | (earlier if model == "relationformer" or task == "outliers" else {})
        own = {
            key: row
            for key, row in found.items()
            if key not in known or known[key][1].split(": ")[-1] != row[1].split(": ")[-1]
        }
        other = [
            f"`{key}` {row[0].strip('`') or 'unset'}"
            for key, row in found.items()
            if key not in own and known[key][0] != row[0]
        ]
        parts += [
            f"## {title}\n",
            textwrap.fill(f"{remark} Other defaults: {'; '.join(other)}.", 120) + "\n",
            table(own) + "\n",
        ]
        earlier = found
    return "\n".join(parts)


if __name__ == "__main__":
    Path(__file__).with_name("config.md").write_text(page())
