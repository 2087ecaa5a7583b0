"""Reading and writing the YAML of configs. Values stay text until the schema says what type they have."""

import math
import re
from typing import IO, Any

import yaml

# Both limits count with aliases expanded, as a few lines of those can stand for billions of values.
_MAX_DEPTH = 32
_MAX_VALUES = 100_000
_FLOAT = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$")


class Unquoted(str):
    """A value that was written without quotes, and so may mean a number or a boolean."""

    def parse(self) -> bool | int | float | str:
        """Return the value as YAML 1.2 reads it."""
        if self.lower() in ("true", "false"):
            return self.lower() == "true"
        if re.fullmatch(r"[-+]?\d+", self):
            return int(self)
        return float(self) if _FLOAT.match(self) else str(self)


class _Loader(yaml.SafeLoader):
    """Loads unquoted values as `Unquoted`, since to PyYAML `1e-4` is text, `010` is 8 and the name `No` is False."""

    yaml_implicit_resolvers: dict[Any, Any] = {}  # noqa: RUF012 (PyYAML's own way to start from none)

    def construct_document(self, node: yaml.Node) -> Any:
        _check_size(node)
        return super().construct_document(node)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(problem=f"{key.value!r} is given twice", problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


def _check_size(root: yaml.Node) -> None:
    """Walk the document level by level, and raise as soon as it is too deep or too large."""
    level = [root]
    count = 0
    for _ in range(_MAX_DEPTH):
        children = (child for node in level if not isinstance(node, yaml.ScalarNode) for child in node.value)
        level = []
        for child in children:
            level += child if isinstance(child, tuple) else [child]  # a mapping's child is a key and a value
            count += 1
            if count > _MAX_VALUES:
                raise yaml.YAMLError(f"with its aliases it has over {_MAX_VALUES:,} values. Name data by its path")
    if level:
        raise RecursionError


class _Dumper(yaml.SafeDumper):
    """Also quotes the text that only YAML 1.2 takes for a number, and the text `None`."""

    def represent_unquoted(self, text: Unquoted) -> yaml.ScalarNode:
        return self.represent_scalar(self.resolve(yaml.ScalarNode, text, (True, False)), str(text))


_NULL = "tag:yaml.org,2002:null", re.compile(r"^(~|[Nn]ull|NULL|None|)$")
_Loader.add_implicit_resolver(*_NULL, None)
_Loader.add_implicit_resolver("tag:yaml.org,2002:merge", re.compile(r"^<<$"), ["<"])
_Loader.add_implicit_resolver("!unquoted", re.compile(""), None)
_Loader.add_constructor("!unquoted", lambda _, node: Unquoted(node.value))
_Dumper.add_implicit_resolver(*_NULL, None)
_Dumper.add_representer(Unquoted, _Dumper.represent_unquoted)
_Dumper.add_implicit_resolver("tag:yaml.org,2002:float", _FLOAT, None)


def load(source: str | IO[bytes]) -> Any:
    """Parse a YAML document. Each scalar becomes None, `str` or `Unquoted`. Raises `yaml.YAMLError`."""
    try:
        return yaml.load(source, _Loader)
    except RecursionError:
        raise yaml.YAMLError(f"it is nested over {_MAX_DEPTH} deep, or an alias contains itself") from None


def to_plain_text(value: Any) -> Any:
    """Return `value` with each `Unquoted` in it turned into an ordinary string."""
    if isinstance(value, dict):
        return {to_plain_text(key): to_plain_text(item) for key, item in value.items()}
    if isinstance(value, list):
        return [to_plain_text(item) for item in value]
    return str(value) if isinstance(value, Unquoted) else value


def dump(values: Any) -> str:
    """Return `values` as YAML that `load` reads back the same, with the keys in their order."""
    return yaml.dump(values, Dumper=_Dumper, sort_keys=False)


def dump_entry(key: str, value: Any) -> str:
    """Return `key: value` as one line of YAML, without a line break."""
    mapping = yaml.dump({key: value}, Dumper=_Dumper, default_flow_style=True, width=math.inf, allow_unicode=True)
    return mapping.strip().removeprefix("{").removesuffix("}")
