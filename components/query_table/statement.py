"""A query's text, with its :name placeholders found and turned into a driver's own."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from sqlglot import Dialect, Token, TokenType, tokenize
from sqlglot.errors import TokenError

from headrace.errors import HeadraceError, listing, shorten, suggest

_NAME = re.compile(r":([^\W\d]\w*)")
_QUERY_STARTS = (TokenType.SELECT, TokenType.WITH, TokenType.VALUES, TokenType.TABLE, TokenType.FROM)
# By SQLAlchemy's name for the database, where sqlglot's differs.
_DIALECTS = {"postgresql": "postgres", "mariadb": "mysql", "mssql": "tsql", "athena": "trino"}
# By PEP 249's name for the style.
_MARKS = {
    "qmark": "?",
    "format": "%s",
    "numeric": ":{}",
    "numeric_dollar": "${}",
    "named": ":p{}",
    "pyformat": "%(p{})s",
}


@dataclass(frozen=True)
class Statement:
    """A value lies between each piece of text and the next."""

    pieces: list[str]
    values: list[Any]

    def text(self, style: str) -> str:
        first, *rest = (each.replace("%", "%%") if "%" in _MARKS[style] else each for each in self.pieces)
        return first + "".join(_MARKS[style].format(number) + piece for number, piece in enumerate(rest, 1))

    def parameters(self, style: str) -> tuple[Any, ...] | dict[str, Any]:
        if style in ("named", "pyformat"):
            return {f"p{number}": value for number, value in enumerate(self.values, 1)}
        return tuple(self.values)


def prepare(sql: str, values: Mapping[str, Any], backend: str) -> Statement:
    tokens = _one_query(sql, backend)
    places = _placeholders(sql, tokens)
    _check_names(set(places.values()), values)
    pieces, bound, end = [""], [], 0
    for index, name in places.items():
        pieces[-1] += sql[end : tokens[index].start]
        end = tokens[index].start + len(name) + 1
        before = [each.token_type for each in tokens[max(0, index - 2) : index]]
        items, needs_brackets = _items(name, values[name], before, backend)
        pieces[-1] += "(" if needs_brackets else ""
        pieces += [", "] * (len(items) - 1) + [")" if needs_brackets else ""]
        bound += items
    pieces[-1] += sql[end : tokens[-1].end + 1]
    return Statement(pieces, bound)


def _one_query(sql: str, backend: str) -> list[Token]:
    """Its tokens, without a closing semicolon."""
    if pasted := re.search(r"\$\{(run|params)\.\w+\}", sql):
        raise HeadraceError(f"{pasted[0]} is not filled in inside a query. Write :name, and give it in `values`.")
    dialect = _DIALECTS.get(backend, backend)
    try:
        tokens = tokenize(sql, read=dialect if Dialect.get(dialect) else None)
    except TokenError as error:
        raise HeadraceError(f"the query has a quote or a comment that is not closed. {error}") from None
    while tokens and tokens[-1].token_type == TokenType.SEMICOLON:
        tokens.pop()
    if any(each.token_type == TokenType.SEMICOLON for each in tokens):
        raise HeadraceError("the query holds more than one statement. Give one SELECT; WITH can name its parts.")
    first = next((each for each in tokens if each.token_type != TokenType.L_PAREN), None)
    if first is None:
        raise HeadraceError("the query is empty.")
    if first.token_type not in _QUERY_STARTS:
        raise HeadraceError(f"the query must only read, so it starts with SELECT or WITH, not {shorten(first.text)}.")
    return tokens


def _placeholders(sql: str, tokens: list[Token]) -> dict[int, str]:
    """Their names, by the position of the colon among the tokens."""
    found = {}
    for index, token in enumerate(tokens):
        if token.token_type == TokenType.COLON and (match := _NAME.match(sql, token.start)):
            # A colon right after a word belongs to a slice or a path, as in items[1:n] or document:field.
            previous = sql[token.start - 1 : token.start]
            if not (previous.isalnum() or previous in '_)]"'):
                found[index] = match[1]
    return found


def _check_names(used: set[str], values: Mapping[str, Any]) -> None:
    if missing := sorted(used - values.keys()):
        near = suggest(missing[0], values.keys() - used)
        raise HeadraceError(f"the query uses {listing(':' + name for name in missing)}, which `values` lacks.{near}")
    if unused := sorted(values.keys() - used):
        raise HeadraceError(
            f"`values` has {listing(map(repr, unused))}, which the query does not use. Write :{unused[0]} where "
            "the value goes, with no quotes around it."
        )


def _items(name: str, value: Any, before: list[TokenType], backend: str) -> tuple[list[Any], bool]:
    """What to bind for one placeholder, and whether that needs brackets around it."""
    items = value if isinstance(value, list) else [value]
    if any(isinstance(each, list | dict) for each in items):
        raise HeadraceError(f"value '{name}' must be text, a number, true, false, null, or a list of those.")
    follows_in = before[-1:] == [TokenType.IN]
    if follows_in or before == [TokenType.IN, TokenType.L_PAREN]:
        if not items:
            raise HeadraceError(f"value '{name}' is an empty list, and IN needs at least one item.")
        return items, follows_in
    if isinstance(value, list) and backend != "postgresql":  # which has arrays
        raise HeadraceError(f"value '{name}' is a list, so it must follow IN, as in: region IN :{name}")
    return [value], False
