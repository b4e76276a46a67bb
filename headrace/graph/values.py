"""Typed small values: reading them from text, validating them, and telling which types fit together.

It also has the marked types that a signature can use, such as `Code` and `Location`, and what can be told of a
`Database` URL without a driver.
"""

import json
import os
import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin
from urllib.parse import unquote_plus

from pydantic import AfterValidator, TypeAdapter, ValidationError

from headrace.errors import HeadraceError, shorten, suggest
from headrace.usercode import split_reference


class Text(str):
    """Unquoted text from YAML or the command line.

    The type that it is given to decides what it means, so `no` and `010` stay text where text is wanted.
    """


# A family is what a type is in JSON. The first match counts, since a bool is an int and a str is a Sequence.
_FAMILIES: list[tuple[Any, str]] = [
    (bool, "bool"),
    (int, "int"),
    (float, "float"),
    ((str, os.PathLike), "str"),
    ((Sequence, set, frozenset), "list"),
    (Mapping, "dict"),
]
_IN_WORDS = {
    "bool": "true or false",
    "int": "a whole number",
    "float": "a number",
    "str": "text",
    "list": "a list",
    "dict": "a mapping",
    "any": "any value",
}


class ValueType:
    """The type of a parameter, an input or an output that is not an artifact.

    Attributes:
        annotation: The Python type.
        nullable: Whether it allows None.
        choices: The values that its `Literal` parts allow.
        families: What it may be in JSON: "bool", "int", "float", "str", "list", "dict" or "any". A union has several.
        item: The type of a list's items or of a mapping's values, if it states one.
    """

    def __init__(self, annotation: Any) -> None:
        self.annotation = annotation
        self.nullable = False
        self.is_code = False
        self.may_be_folder = False
        self.is_location = False
        self.is_database = False
        self.is_sql = False
        self.never_shown = False
        self.choices: list[Any] = []
        self.families: list[str] = []
        self.item: ValueType | None = None
        self._unpack(annotation)

    def _unpack(self, annotation: Any) -> None:
        """Add what an annotation, or one member of a union, says to the attributes."""
        origin = get_origin(annotation)
        arguments = get_args(annotation)
        if origin is Annotated:
            markers = arguments[1:]
            self.is_code |= any(marker == _IS_CODE for marker in markers)
            self.may_be_folder |= _MAY_BE_FOLDER in markers
            self.is_location |= _IS_LOCATION in markers
            self.is_database |= _IS_DATABASE in markers
            self.is_sql |= _IS_SQL in markers
            self.never_shown |= NEVER_SHOWN in markers
            self._unpack(arguments[0])
        elif origin in (Union, UnionType):
            for argument in arguments:
                self._unpack(argument)
        elif origin is Literal:
            self.choices += arguments
            for argument in arguments:
                self._unpack(type(argument))
        elif annotation in (None, NoneType):
            self.nullable = True
        else:
            base = origin or annotation
            family = _family_of(base)
            if family not in self.families:
                self.families.append(family)
            if family in ("list", "dict") and arguments and base is not tuple:
                self.item = ValueType(arguments[-1])

    def __reduce__(self) -> tuple[Any, ...]:
        return ValueType, (self.annotation,)

    @cached_property
    def adapter(self) -> TypeAdapter[Any]:
        """The pydantic validator of the annotation, which is built on first use."""
        return TypeAdapter(self.annotation)

    def __str__(self) -> str:
        if self.is_code or self.choices:
            options = [str(choice) for choice in self.choices]
            if self.is_code:
                options.append("FILE.py:FUNCTION")
            return " | ".join(options)
        inner = f"[{self.item}]" if self.item and self.item.families != ["any"] else ""
        return " | ".join(name + inner if name in ("list", "dict") else name for name in self.families)

    def names_code(self, value: Any) -> bool:
        """Whether a value names a function in a file, and not one of the type's choices."""
        return self.is_code and bool(value) and value not in self.choices

    def accepts(self, source: "ValueType") -> bool:
        """Whether a value of `source` can be of this type; the value itself is validated when it is known."""
        if "any" in self.families or "any" in source.families:
            return True
        if self.item and source.item and not self.item.accepts(source.item):
            return False
        wanted = set(self.families)
        if "float" in wanted:
            wanted.add("int")
        return not wanted.isdisjoint(source.families)

    def parse(self, value: Any) -> Any:
        """Validate text or a value, and return it as JSON data.

        A ValueError's text completes a sentence that starts with the value's name.
        """
        try:
            return self.adapter.dump_python(self.load(value), mode="json", warnings=False)
        except ValidationError as error:
            raise ValueError(self._explain(value, error)) from None

    def load(self, value: Any) -> Any:
        """Validate text or a value, and return it as the annotated Python type."""
        return self.adapter.validate_python(self.read(value))

    def read(self, value: Any) -> Any:
        """Give text the meaning that this type gives it, without validating."""
        family = self.families[0] if len(self.families) == 1 else "any"
        if hasattr(value, "tolist"):  # NumPy's numbers and arrays
            value = value.tolist()
        if isinstance(value, os.PathLike):
            value = os.fspath(value)
        if isinstance(value, Text) and self.nullable and value in ("", "null"):
            return None
        if isinstance(value, str):
            value = self._read_text(value, family)
        elif isinstance(value, bool):
            if family in ("int", "float"):
                raise ValueError(f"must be {_IN_WORDS[family]}, not {json.dumps(value)}.")
        elif isinstance(value, int | float) and family == "str":
            value = str(value)
        item_type = self.item or ANY
        if isinstance(value, list | tuple):
            return [item_type.read(entry) for entry in value]
        if isinstance(value, dict):
            return {str(key) if isinstance(key, Text) else key: item_type.read(entry) for key, entry in value.items()}
        return value

    def _read_text(self, text: str, family: str) -> Any:
        """Read text as a value of one family. A list or a mapping is JSON, or else `a,b` or `a=1,b=2`."""
        if family == "any":
            is_json = text.startswith(("[", "{")) and ("list" in self.families or "dict" in self.families)
            return _guess(text) if isinstance(text, Text) or is_json else text
        if family not in ("list", "dict"):
            return next((choice for choice in self.choices if str(choice) == text), str(text))
        if text.lstrip().startswith(("[", "{")):
            try:
                return json.loads(text)
            except ValueError as error:
                raise ValueError(f"is not valid JSON ({error}): {shorten(text)}") from None
        parts = [part.strip() for part in text.split(",") if part.strip()]
        if family == "list":
            return [Text(part) for part in parts]
        if not all("=" in part for part in parts):
            raise ValueError(f"must be a mapping, as JSON or as a=1,b=2, not {shorten(repr(str(text)))}.")
        pairs = (part.rpartition("=") for part in parts)
        return {key.strip(): Text(item.strip()) for key, _, item in pairs}

    def _explain(self, value: Any, error: ValidationError) -> str:
        """Reword pydantic's first complaint as the end of a sentence that starts with the value's name."""
        first = error.errors()[0]
        if self.never_shown:
            return str(first["ctx"]["error"]) if first["type"] == "value_error" else f"must be {self.in_words()}."
        shown = "null" if value is None else shorten(repr(value))
        if first["type"] == "literal_error":
            choices = self.choices or (self.item.choices if self.item else [])
            near = suggest(str(first["input"]), map(str, choices))
            expected = first["ctx"]["expected"] + (", or FILE.py:FUNCTION" if self.is_code else "")
            return f"must be {expected}, not {shorten(repr(first['input']))}.{near}"
        if first["type"].endswith(("_type", "_parsing", "_from_float")) and "any" not in self.families:
            return f"must be {self.in_words()}, not {shown}."
        reason = re.sub(r"^(Input|Value error,|String|List) ", "", first["msg"])
        return f"{reason.replace('should', 'must', 1)}, not {shown}."

    def in_words(self) -> str:
        """Describe the type for a message, as in "a list of int"."""
        words = " or ".join(_IN_WORDS[family] for family in self.families)
        if self.item and self.item.families != ["any"]:
            return f"{words} of {self.item}"
        return words


def _family_of(base: Any) -> str:
    for types, family in _FAMILIES:
        if isinstance(base, type) and issubclass(base, types):
            return family
    return "any"


def _guess(text: str) -> Any:
    """Read text that has no type to go by: as a JSON value if it is one, and otherwise as text."""
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    try:
        return json.loads(text, parse_constant=str)
    except ValueError:
        return float(text) if re.fullmatch(r"[-+]?(\.\d+|\d+\.)", text) else str(text)


def as_text(value: Any) -> str:
    """Return text as it is, and any other value as JSON."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _check_code(reference: str) -> str:
    try:
        split_reference(reference)
    except HeadraceError:
        raise ValueError("should have the form FILE.py:FUNCTION") from None
    return reference


_IS_CODE = AfterValidator(_check_code)
# A function in the user's file. The runner resolves the path and keys the cache on the file's content.
Code = Annotated[str, _IS_CODE]
_MAY_BE_FOLDER = "headrace:may-be-folder"
# A name that is a local folder if one exists. The runner then resolves it and keys the cache on its content.
NameOrFolder = Annotated[str, _MAY_BE_FOLDER]

_IS_LOCATION = "headrace:location"
# A folder or a URI that the step reads and writes by itself, and that may not exist yet, such as a registry.
Location = Annotated[str, _IS_LOCATION]

# Marks an input that a secret may be given to by mistake. Errors do not repeat its value, and its validators' own
# messages stand as they are.
NEVER_SHOWN = "headrace:never-shown"
_IS_SQL = "headrace:sql"
# A query. A pipeline cannot paste references into its text.
Sql = Annotated[str, _IS_SQL]

NO_PASSWORD = (
    "must not hold a password or a token, since it is recorded. Put the password in a variable that the step's "
    "`secrets` fills, and name that variable in `password_variable`."
)
_PASSWORD = re.compile(r"://[^:/]*:[^@]+@")
_SECRET_SETTING = re.compile(r"(password\d?|passwd|pwd|secret|token|access_key|api_?key|_base64)\s*=", re.IGNORECASE)
_SQLITE = re.compile(r"(sqlite(?:\+\w+)?:///)(?!:memory:|file:)([^?]+)")


def holds_password(url: str) -> bool:
    """Whether a URL has a password after its user, or a setting that looks like a credential."""
    return bool(_PASSWORD.search(url) or _SECRET_SETTING.search(unquote_plus(url)))


def check_url(url: str) -> str:
    """Return a database's URL unchanged, or raise a ValueError if it has a password or is no URL."""
    if holds_password(url):
        raise ValueError(NO_PASSWORD)
    if not re.match(r"[a-z][\w+]*://", url):
        raise ValueError("must be a URL, such as postgresql://USER@HOST/DATABASE, sqlite:///FILE or athena://DATABASE.")
    return url


_IS_DATABASE = "headrace:database"
# A URL without a password. A database that is one file has its path resolved as any other path is.
Database = Annotated[str, _IS_DATABASE, NEVER_SHOWN, AfterValidator(check_url)]


def database_file(url: str) -> str | None:
    """Return the path in a SQLite URL, or None for a database that is not one file."""
    match = _SQLITE.match(url)
    return match[2] if match else None


def with_database_file(url: str, path: str) -> str:
    """Return a SQLite URL with another path in it."""
    return _SQLITE.sub(lambda match: match[1] + path, url, count=1)


def store_behind(url: str) -> str | None:
    """Return a bucket location whose credentials also open this database, if there is one."""
    return "s3://athena" if url.startswith("athena://") else None


ANY = ValueType(Any)
OPTIONAL_TEXT = ValueType(str | None)
