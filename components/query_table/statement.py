"""Checking a query's text, and turning its :name placeholders into a driver's own."""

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
    """A query, cut at its placeholders. One of the `values` lies between each piece of text and the next."""

    pieces: list[str]
    values: list[Any]

    def text(self, style: str) -> str:
        """Return the query with placeholders in one of PEP 249's styles."""
        mark = _MARKS[style]
        pieces = self.pieces
        if "%" in mark:
            pieces = [piece.replace("%", "%%") for piece in pieces]
        return pieces[0] + "".join(mark.format(number) + piece for number, piece in enumerate(pieces[1:], 1))

    def parameters(self, style: str) -> tuple[Any, ...] | dict[str, Any]:
        """Return the values as a driver takes them for placeholders in this style."""
        if style in ("named", "pyformat"):
            return {f"p{number}": value for number, value in enumerate(self.values, 1)}
        return tuple(self.values)


def prepare(sql: str, values: Mapping[str, Any], backend: str) -> Statement:
    """Check that `sql` is one query that uses exactly these `values`, and cut it at its placeholders."""
    tokens = _one_query(sql, backend)
    placeholders = _placeholders(sql, tokens)
    _check_names(set(placeholders.values()), values)
    pieces = [""]
    bound = []
    end = 0  # of the last placeholder
    for index, name in placeholders.items():
        pieces[-1] += sql[end : tokens[index].start]
        end = tokens[index].start + len(name) + 1
        before = [token.token_type for token in tokens[max(0, index - 2) : index]]
        items, needs_brackets = _items(name, values[name], before, backend)
        if needs_brackets:
            pieces[-1] += "("
        pieces += [", "] * (len(items) - 1)
        pieces.append(")" if needs_brackets else "")
        bound += items
    pieces[-1] += sql[end : tokens[-1].end + 1]
    return Statement(pieces, bound)


def _one_query(sql: str, backend: str) -> list[Token]:
    """Return the tokens of a single query that only reads, without a closing semicolon."""
    pasted = re.search(r"\$\{(run|params)\.\w+\}", sql)
    if pasted:
        raise HeadraceError(f"{pasted[0]} is not filled in inside a query. Write :name, and give it in `values`.")
    dialect = _DIALECTS.get(backend, backend)
    try:
        tokens = tokenize(sql, read=dialect if Dialect.get(dialect) else None)
    except TokenError as error:
        raise HeadraceError(f"the query has a quote or a comment that is not closed. {error}") from None
    while tokens and tokens[-1].token_type == TokenType.SEMICOLON:
        tokens.pop()
    if any(token.token_type == TokenType.SEMICOLON for token in tokens):
        raise HeadraceError("the query holds more than one statement. Give one SELECT; WITH can name its parts.")
    first = next((token for token in tokens if token.token_type != TokenType.L_PAREN), None)
    if first is None:
        raise HeadraceError("the query is empty.")
    if first.token_type not in _QUERY_STARTS:
        raise HeadraceError(f"the query must only read, so it starts with SELECT or WITH, not {shorten(first.text)}.")
    return tokens


def _placeholders(sql: str, tokens: list[Token]) -> dict[int, str]:
    """Return the placeholders' names, by the position of each one's colon among the tokens."""
    names = {}
    for index, token in enumerate(tokens):
        match = _NAME.match(sql, token.start)
        if token.token_type == TokenType.COLON and match:
            # A colon right after a word belongs to a slice or a path, as in items[1:n] or document:field.
            previous = sql[token.start - 1 : token.start]
            if not (previous.isalnum() or previous in '_)]"'):
                names[index] = match[1]
    return names


def _check_names(used: set[str], values: Mapping[str, Any]) -> None:
    missing = sorted(used - values.keys())
    if missing:
        near = suggest(missing[0], values.keys() - used)
        raise HeadraceError(f"the query uses {listing(':' + name for name in missing)}, which `values` lacks.{near}")
    unused = sorted(values.keys() - used)
    if unused:
        raise HeadraceError(
            f"`values` has {listing(map(repr, unused))}, which the query does not use. Write :{unused[0]} where "
            "the value goes, with no quotes around it."
        )


def _items(name: str, value: Any, before: list[TokenType], backend: str) -> tuple[list[Any], bool]:
    """Return what to bind for one placeholder, and whether that needs brackets around it."""
    items = value if isinstance(value, list) else [value]
    if any(isinstance(item, list | dict) for item in items):
        raise HeadraceError(f"value '{name}' must be text, a number, true, false, null, or a list of those.")
    follows_in = before[-1:] == [TokenType.IN]
    if follows_in or before == [TokenType.IN, TokenType.L_PAREN]:
        if not items:
            raise HeadraceError(f"value '{name}' is an empty list, and IN needs at least one item.")
        return items, follows_in
    if isinstance(value, list) and backend != "postgresql":  # which has arrays
        raise HeadraceError(f"value '{name}' is a list, so it must follow IN, as in: region IN :{name}")
    return [value], False
