"""The YAML files that users write: reading them, and checking them against a schema."""

import difflib
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, ClassVar, TypeVar, get_args

import yaml
from pydantic import BaseModel, ConfigDict, ValidationError, ValidationInfo, field_validator, model_validator

from photonsim.errors import InputError

MAX_BYTES = 1 << 20
MAX_NODES = 50_000
MAX_DEPTH = 32


def suggestion(word: object, choices: Iterable[str]) -> str:
    """What to say after a name that is not among `choices`."""
    choices = list(choices)
    nearest = difflib.get_close_matches(str(word).lower(), choices, n=1)
    return f"did you mean '{nearest[0]}'?" if nearest else f"the choices are {', '.join(choices)}"


class _FieldError(ValueError):
    def __init__(self, field: object, message: str) -> None:
        super().__init__(message)
        self.field = field


class Spec(BaseModel):
    """A frozen, validated section of a file."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _known_fields(cls, data: Any) -> Any:
        for key in data if isinstance(data, Mapping) else ():
            if key not in cls.model_fields:
                raise _FieldError(key, f"unknown field; {suggestion(key, cls.model_fields)}")
        return data

    @field_validator("*", mode="before")
    @classmethod
    def _true_is_no_number(cls, value: Any, info: ValidationInfo) -> Any:
        annotation = cls.model_fields[str(info.field_name)].annotation
        if isinstance(value, bool) and bool not in (annotation, *get_args(annotation)):
            raise ValueError(f"cannot be {str(value).lower()}")
        return value


S = TypeVar("S", bound=BaseModel)


def validate(cls: type[S], data: Any, source: object) -> S:
    """Build `cls` from `data`, or raise one message that names `source` and each bad field."""
    try:
        return cls.model_validate(data)
    except ValidationError as error:
        raise InputError(f"{source}: " + "; ".join(map(_describe, error.errors()[:5]))) from None


def _describe(error: Any) -> str:
    where = list(error["loc"])
    if cause := error.get("ctx", {}).get("error"):
        where += [cause.field] if isinstance(cause, _FieldError) else []
        message = str(cause)
    elif error["type"] == "missing":
        message = "this field is required"
    else:
        expected = "Input should be a section of fields" if error["type"] == "model_type" else error["msg"]
        expected = expected.replace("a valid tuple", "a list")
        message = f"{expected.removeprefix('Input ')}, not {error['input']!r:.60}"
    return f"{'.'.join(map(str, where))}: {message}" if where else message


def _entries(node: yaml.MappingNode, prefix: str = "") -> Iterator[tuple[str, yaml.Node, yaml.Node]]:
    """Each key in and below a mapping, with its dotted path and its value."""
    for key, value in node.value:
        yield f"{prefix}{key.value}", key, value
        if isinstance(value, yaml.MappingNode):
            yield from _entries(value, f"{prefix}{key.value}.")


class _Loader(yaml.SafeLoader):
    """Scalars as people mean them: `1e-3` is a number, `010` is ten, `no` and `1:30` are text."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {}  # type: ignore[misc]

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for path, key, value in _entries(node):
            if path in seen:
                raise yaml.MarkedYAMLError(problem=f"'{path}' is given twice", problem_mark=key.start_mark)
            if (
                value.tag.endswith(":null") and not value.value
            ):  # a forgotten figure must not pass for "perfect"
                problem = f"'{key.value}' has no value; give one, write null, or remove the line"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            seen.add(path)
        return super().construct_mapping(node, deep)


for _tag, _pattern in {
    "null": r"~|null|",
    "bool": r"true|false",
    "int": r"[-+]?\d+",
    "float": r"[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|\.inf|\.nan)",
    "merge": r"<<",
}.items():
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(f"(?i)^(?:{_pattern})$"), None)
_Loader.add_constructor("tag:yaml.org,2002:int", lambda _, node: int(node.value))


def _check_size(text: str | bytes) -> None:
    """Refuse deep nesting and alias bombs from the event stream, before anything is built."""
    nodes, opened = 0, []
    sizes: dict[str | None, int] = {}
    for event in yaml.parse(text, _Loader):
        nodes += sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, nodes))
            sizes[event.anchor] = MAX_NODES  # an alias to itself has no end
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, first = opened.pop()
            sizes[anchor] = nodes - first
        if nodes > MAX_NODES or len(opened) > MAX_DEPTH:
            raise ValueError(f"it has more than {MAX_NODES:,} values, or more than {MAX_DEPTH} levels")


def _parse(text: str | bytes, source: object) -> Any:
    try:
        _check_size(text)
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        hint = "; indent with spaces, not tabs" if "'\\t'" in str(error.problem) else ""
        raise InputError(f"{source}: {line}not valid YAML: {error.problem}{hint}") from None
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(f"{source}: cannot be read as UTF-8 YAML: {str(error).splitlines()[0]}") from None


def read_yaml(path: str | Path) -> dict[str, Any]:
    """The mapping in a YAML file."""
    try:
        with Path(path).open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    if len(content) > MAX_BYTES:
        raise InputError(f"{path}: larger than the limit of {MAX_BYTES >> 20} MiB")
    data = _parse(content, path)
    if not isinstance(data, dict):
        raise InputError(
            f"{path}: " + ("is empty" if data is None else "should be YAML of 'field: value' lines")
        )
    return data


def preset_names(folder: Path) -> list[str]:
    return sorted(path.stem for path in folder.glob("*.yaml"))


def locate(name_or_path: str | Path, presets: Path, kind: str, beside: Path = Path()) -> Path:
    """The file of a preset in the folder `presets`, or else the user's own file, relative to `beside`."""
    names = preset_names(presets)
    if name_or_path in names:
        return presets / f"{name_or_path}.yaml"
    path = beside / Path(name_or_path).expanduser()
    if not path.exists():
        raise InputError(
            f"{path}: no such file, and no such {kind} preset; {suggestion(name_or_path, names)}"
        )
    return path


def parse_settings(settings: Iterable[str]) -> dict[str, Any]:
    """`["laser.power_mw=2"]` as `{"laser.power_mw": 2}`."""
    overrides = {}
    for setting in settings:
        field, _, value = (part.strip() for part in setting.partition("="))
        if not (field and value):
            raise InputError(f"--set {setting}: write FIELD=VALUE, such as laser.power_mw=2")
        overrides[field] = _parse(value, f"--set {setting}")
    return overrides


def merged(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """`base` with `changes` laid over it. A key of `changes` may be a dotted path."""
    result = dict(base)
    for key, value in changes.items():
        head, dot, rest = str(key).partition(".")
        change = {rest: value} if dot else value
        if isinstance(change, Mapping):
            below = result.get(head)
            change = merged(below if isinstance(below, Mapping) else {}, change)
        result[head] = change
    return result
