"""YAML as settings need it: values stay text until the schema says what they are."""

import math
import re
from typing import IO, Any

import yaml

DEEPEST, MOST_VALUES = 32, 100_000  # after aliases are expanded, as a few lines of them can stand for billions
_FLOAT = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$")


class Unquoted(str):
    """A value that was written without quotes, and so may mean a number or a truth value."""

    def typed(self) -> bool | int | float | str:
        """As YAML 1.2 reads it."""
        if self.lower() in ("true", "false"):
            return self.lower() == "true"
        if re.fullmatch(r"[-+]?\d+", self):
            return int(self)
        return float(self) if _FLOAT.match(self) else str(self)


class _Loader(yaml.SafeLoader):
    """PyYAML's own guesses are wrong for settings: `1e-4` is text to it, `010` is 8 and nobelium (`No`) is False."""

    yaml_implicit_resolvers: dict[Any, Any] = {}  # noqa: RUF012 (PyYAML's own way to start from none)

    def construct_document(self, node: yaml.Node) -> Any:
        level, count = [node], 0
        for _ in range(DEEPEST):
            inside = (part for each in level if not isinstance(each, yaml.ScalarNode) for part in each.value)
            level = []
            for part in inside:
                level += part if isinstance(part, tuple) else [part]
                if (count := count + 1) > MOST_VALUES:
                    raise yaml.YAMLError(f"with its aliases it has over {MOST_VALUES:,} values. Name data by its path")
        if level:
            raise RecursionError
        return super().construct_document(node)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(problem=f"{key.value!r} is given twice", problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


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
    """Raises `yaml.YAMLError`."""
    try:
        return yaml.load(source, _Loader)
    except RecursionError:
        raise yaml.YAMLError(f"it is nested over {DEEPEST} deep, or an alias contains itself") from None


def plain(value: Any) -> Any:
    """With each `Unquoted` in it as ordinary text."""
    if isinstance(value, dict):
        return {plain(key): plain(each) for key, each in value.items()}
    if isinstance(value, list):
        return [plain(each) for each in value]
    return str(value) if isinstance(value, Unquoted) else value


def dump(values: Any) -> str:
    return yaml.dump(values, Dumper=_Dumper, sort_keys=False)


def dump_entry(key: str, value: Any) -> str:
    """Return `key: value` as one line of YAML, without a line break."""
    return yaml.dump({key: value}, Dumper=_Dumper, default_flow_style=True, width=math.inf, allow_unicode=True).strip()[
        1:-1
    ]
