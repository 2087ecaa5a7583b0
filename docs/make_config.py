"""Write reference/config.md from the schemas: `python docs/make_config.py`."""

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
from unraster.configs.model_schema import model_base_class, schema_for_model
from unraster.configs.schema import SCHEMAS, Config, Section
from unraster.jobs import JOBS

INTRODUCTION = """# Config keys

<!-- Written by docs/make_config.py. -->

```bash
unraster train --config afm mine.yaml --override train.epochs 20 model.widths '[48, 96]'
```

`--config` takes YAML files and the names of shipped recipes. Later ones win, and `--override KEY VALUE ...` overrides
all. A file that stands alone needs `task`, `data.data_path` and a length. Keys ignore letter case, an unknown key is an
error, and a relative path starts from the working folder. A job's later tasks are described by how they differ from the
one before, and a task's other models by how they differ from its default one.
"""


@functools.cache
def read_descriptions(module):
    """Return the string below each field in a module, by the field's qualified name."""
    descriptions = {}

    def visit(parent, prefix):
        for node in parent.body:
            if isinstance(node, ast.ClassDef):
                visit(node, f"{prefix}{node.name}.")
        for field, below in pairwise(parent.body):
            if isinstance(field, ast.AnnAssign) and isinstance(below, ast.Expr):
                descriptions[prefix + field.target.id] = " ".join(below.value.value.split())

    visit(ast.parse(inspect.getsource(sys.modules[module])), "")
    return descriptions


def describe_field(section, name):
    """Return a key's description, which a subclass inherits unless it gives its own."""
    for base in section.__mro__:
        if issubclass(base, Section) and (
            text := read_descriptions(base.__module__).get(f"{base.__qualname__}.{name}")
        ):
            return text
    sys.exit(f"{section.__module__}: describe {section.__qualname__}.{name} in a string below the field.")


def format_default(field):
    if field.is_required():
        return "required"
    value, adapter = field.get_default(call_default_factory=True), TypeAdapter(field.rebuild_annotation())
    if isinstance(value, dict):  # a recipe's weights are filled in as they are checked
        value = adapter.validate_python(value)
    if value in (None, "", (), {}):
        return ""
    text = yaml.safe_dump([adapter.dump_python(value, mode="json", warnings=False)], default_flow_style=True, width=999)
    return f"`{text.strip()[1:-1]}`"


def list_keys(schema):
    """Return the default and the description of each dotted key."""
    keys = {}
    for section_name, section_field in schema.model_fields.items():
        if not issubclass(section := section_field.annotation, Section):
            continue
        for name, field in section.model_fields.items():
            description = describe_field(section, name)
            if typing.get_origin(field.annotation) is typing.Literal:
                choices = ", ".join(f"`{choice}`" for choice in typing.get_args(field.annotation))
                description += f" One of {choices}."
            keys[f"{section_name}.{name}"] = format_default(field), description
    return keys


def list_schemas(task):
    """Yield None and the task's schema, and then the name and the schema of each other registered model."""
    schema = SCHEMAS.get(task)
    yield None, schema
    if schema.model_base:
        registry = model_base_class(schema).registry
        for name in registry.names():
            is_built_in = registry.get(name).__module__.startswith("unraster.")
            if is_built_in and (other := schema_for_model(schema, name)) is not schema:
                yield name, other


def format_table(keys):
    rows = [f"| `{key}` | {default} | {description} |" for key, (default, description) in keys.items()]
    return "\n".join(["| key | default | meaning |", "|---|---|---|", *rows]) + "\n"


def format_part(heading, keys, known):
    """Return a table of the keys that are not `known`, and a sentence on the known ones with another default."""
    new = {key: row for key, row in keys.items() if key not in known or known[key][1] != row[1]}
    changed = [
        f"`{key}: {default.strip('`') or 'null'}`"
        for key, (default, _) in keys.items()
        if key not in new and known[key][0] != default
    ]
    lines = []
    if changed:
        sentence = f"These defaults differ: {', '.join(changed)}."
        lines.append(textwrap.fill(sentence, 120, break_on_hyphens=False) + "\n")
    if new:
        lines.append(format_table(new))
    return [f"## {heading}\n", *lines] if lines else []


def page():
    common = list_keys(Config)
    recipes = ", ".join(f"`{path.stem}`" for path in sorted(RECIPES.glob("*.yaml")))
    sentence = f"The recipes are {recipes}. Each is a short file in `configs/` with what differs from the defaults."
    parts = [INTRODUCTION, textwrap.fill(sentence, 120) + "\n", "## Every task\n", format_table(common)]
    for job in JOBS.values():
        known = common
        for task in job.tasks:
            for model, schema in list_schemas(task):
                keys = list_keys(schema)
                if model is None:
                    parts += format_part(f"Task {task}", keys, known)
                    known = known | keys
                else:
                    keys["model.name"] = f"`{model}`", keys["model.name"][1]
                    parts += format_part(f"Task {task} with the model {model}", keys, known)
    return "\n".join(parts)


if __name__ == "__main__":
    (Path(__file__).parent / "reference" / "config.md").write_text(page())
