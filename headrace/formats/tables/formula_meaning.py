"""Rewriting a formula so that Polars computes what its writer meant.

Polars' SQL accepts some expressions and gives them a meaning of its own. It compares `paid - due > 30` in
microseconds, and `member = 'yes'` is never true. Each rule here spells such an expression out, or refuses it.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from typing import ClassVar, NoReturn

import polars as pl
from sqlglot import exp
from sqlglot.dialects import Postgres

from headrace.errors import HeadraceError, shorten
from headrace.formats.tables.spelling import BOOLEAN_SPELLINGS

_COMPARISONS = (exp.EQ, exp.NEQ, exp.GT, exp.GTE, exp.LT, exp.LTE, exp.NullSafeEQ, exp.NullSafeNEQ)
_CHOICES = ("coalesce", "ifnull", "nullif", "greatest", "least")
_LOGARITHMS = ("ln", "log", "log2", "log10")
_MAY_GIVE_NAN = ("sqrt", "pow", "power", "acos", "asin", "mod", "log1p")


class _AsWritten(Postgres):  # type: ignore[misc]
    """PostgreSQL's grammar, with each function left under its own name for Polars to look up."""

    class Parser(Postgres.Parser):  # type: ignore[misc]
        FUNCTIONS: ClassVar[dict[str, Callable[..., exp.Expr]]] = {}


def spell_out(name: str, text: str, schema: Mapping[str, pl.DataType]) -> str:
    """Return the formula with its meaning made explicit, or `text` itself if Polars already reads it right.

    In `schema`, a column of whole days has the type Date, and one with times of day has Datetime.
    """
    return _Rewriter(name, schema).rewrite(text)


class _Rewriter:
    """Applies the rules to one formula. It asks Polars for the type of each operand."""

    def __init__(self, name: str, schema: Mapping[str, pl.DataType]) -> None:
        self._name = name
        self._context = pl.SQLContext(frames={"t": pl.LazyFrame(schema=schema)})

    def rewrite(self, text: str) -> str:
        root = exp.Paren(this=_parse(text))
        before = _sql(root)
        # Children come before their parents, so each rule sees operands that are already right.
        for node in reversed(list(root.this.dfs())):
            if isinstance(node, exp.Pow):
                raise HeadraceError(f"the formula of '{self._name}' has the sign ^. Use power(x, 2).")
            for operands in _alternatives(node):
                self._make_comparable(node, operands)
            self._mend_comparison(node)
            self._mend_function(node)
            self._mend_arithmetic(node)
        is_duration = self._type(root.this) == pl.Duration
        if is_duration and not any(self._type(column) == pl.Time for column in root.find_all(exp.Column)):
            _wrap(root.this, "({}) / INTERVAL '1 day'")
        return text if _sql(root) == before else _sql(root.this)

    def _make_comparable(self, node: exp.Expr, operands: list[exp.Expr]) -> None:
        """Bring values that are compared with each other, or that stand in for each other, to one type."""
        types = [self._type(operand) for operand in operands]
        texts = [operand for operand, dtype in zip(operands, types, strict=True) if dtype == pl.String]
        has_number = any(dtype.is_numeric() for dtype in types)
        for operand, dtype in zip(operands, types, strict=True):
            if dtype == pl.Duration and has_number:
                self._to_days(operand)
            elif dtype.is_temporal() and has_number:
                self._refuse(node, "mixes a date or time with a number. Write DATE '2024-01-31', or use extract")
            elif dtype == pl.String and pl.Boolean in types:
                self._to_boolean(node, operand)
            elif dtype == pl.String and has_number and all(map(_is_quoted_number, texts)):
                operand.replace(_parse(operand.name))

    def _mend_comparison(self, node: exp.Expr) -> None:
        if not isinstance(node, _COMPARISONS):
            return
        if isinstance(node.left, _COMPARISONS) or isinstance(node.right, _COMPARISONS):
            self._refuse(node, "chains two comparisons. Join them with AND")
        if isinstance(node, exp.EQ | exp.NEQ) and exp.Null() in (node.left, node.right):
            self._refuse(node, "is never true. Use IS NULL or IS NOT NULL")

    def _mend_arithmetic(self, node: exp.Expr) -> None:
        if not isinstance(node, exp.Add | exp.Sub | exp.Mul | exp.Div | exp.Mod):
            return
        is_sum = isinstance(node, exp.Add | exp.Sub)
        left_type = self._type(node.left)
        right_type = self._type(node.right)
        if left_type == right_type == pl.String:
            self._refuse(node, "computes with texts. Join texts with ||, or give the columns a number type in `types`")
        for side, dtype, other_type in (("this", left_type, right_type), ("expression", right_type, left_type)):
            operand = node.args[side]
            if dtype == pl.Duration and other_type.is_numeric():
                if is_sum or self._differences(operand):  # 2 * INTERVAL '1 day' stays a length of time
                    self._to_days(operand)
            elif dtype.is_numeric() and other_type == pl.Date and is_sum:
                _wrap(operand, "(({}) * INTERVAL '1 day')")
            elif dtype == pl.Boolean and isinstance(node, exp.Sub):  # which would have no negative numbers
                _wrap(operand, "CAST({} AS INT)")
        if isinstance(node, exp.Div) and self._type(node) == pl.Decimal:  # which would keep only six digits
            _wrap(node.left, "CAST({} AS DOUBLE PRECISION)")
        is_division = isinstance(node, exp.Div | exp.Mod) and self._type(node.right).is_numeric()
        if is_division and _may_be_zero(node.right) and not _reaches_the_result(node):
            _wrap(node.right, "NULLIF({}, 0)")

    def _mend_function(self, node: exp.Expr) -> None:
        if isinstance(node, exp.Cast):
            self._mend_cast(node)
        if isinstance(node, exp.Floor | exp.Ceil) and self._type(node.this) == pl.Duration:
            self._to_days(node.this)
        function = _function_name(node)
        if isinstance(node, exp.DPipe) or function in ("concat", "concat_ws"):
            for operand in list(node.iter_expressions()):
                self._to_text(operand)
        elif function and function not in ("abs", *_CHOICES, "if"):
            for argument in list(node.expressions):
                if self._type(argument) == pl.Duration:
                    self._to_days(argument)
        if function == "log" and len(node.expressions) == 2 and node.expressions[0].is_number:
            node.set("expressions", node.expressions[::-1])  # SQL has the base first, and Polars has it last
        if function in _LOGARITHMS and node.expressions and not _reaches_the_result(node):
            _wrap(node.expressions[0], "NULLIF(GREATEST({}, 0), 0)")
        if function in _MAY_GIVE_NAN and self._type(node).is_float() and not _reaches_the_result(node):
            _wrap(node, "NULLIF({}, CAST('NaN' AS DOUBLE PRECISION))")

    def _mend_cast(self, node: exp.Cast) -> None:
        source = self._type(node.this)
        if node.to.is_type(*exp.DataType.TEXT_TYPES):
            self._to_text(node.this)
        elif node.to.is_type(*exp.DataType.TEMPORAL_TYPES) and source.is_numeric():
            self._refuse(node, "makes a date of a number. Give the column the type date in `types`")
        elif node.to.is_type(*exp.DataType.NUMERIC_TYPES) and source == pl.Duration:
            self._to_days(node.this)
        elif node.to.is_type(*exp.DataType.NUMERIC_TYPES) and source.is_temporal():
            self._refuse(node, "makes a number of a date or time. Use extract, or subtract a date")

    def _to_days(self, duration: exp.Expr) -> None:
        """Between dates a number can only mean days. Between two times it may as well mean minutes or seconds."""
        differences = self._differences(duration)
        if not any(pl.Date in (self._type(node.left), self._type(node.right)) for node in differences):
            self._refuse(duration, "is a length of time without a unit. Divide it by one, such as INTERVAL '1 hour'")
        _wrap(duration, "(({}) / INTERVAL '1 day')")

    def _differences(self, duration: exp.Expr) -> list[exp.Sub]:
        return [node for node in duration.find_all(exp.Sub) if self._type(node) == pl.Duration]

    def _to_boolean(self, node: exp.Expr, text: exp.Expr) -> None:
        meaning = BOOLEAN_SPELLINGS.get(text.name.lower()) if text.is_string else None
        if meaning is None:
            self._refuse(node, "mixes a boolean with a text. Use TRUE or FALSE, or the type category in `types`")
        text.replace(exp.Boolean(this=meaning == "true"))

    def _to_text(self, value: exp.Expr) -> None:
        """Spell a value as the table writes it: 7 and not 7.0, and a date without 00:00:00."""
        dtype = self._type(value)
        if dtype == pl.Duration:
            self._refuse(value, "is a length of time without a unit. Divide it by one, such as INTERVAL '1 day'")
        if dtype == pl.Date:
            _wrap(value, "CAST({} AS DATE)")
        elif dtype.is_float():
            _wrap(value, "RTRIM(REPLACE(CAST({} AS TEXT) || ' ', '.0 ', ''))")

    def _type(self, node: exp.Expr) -> pl.DataType:
        """Return a node's type, or Null for what Polars cannot compute, which it will say when the formula runs."""
        try:
            return self._context.execute(f"SELECT ({_sql(node)}) AS result FROM t").collect_schema()["result"]
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException):
            return pl.Null()

    def _refuse(self, node: exp.Expr, fault: str) -> NoReturn:
        raise HeadraceError(f"in the formula of '{self._name}', {shorten(_sql(node))} {fault}.")


def _alternatives(node: exp.Expr) -> list[list[exp.Expr]]:
    """Return the groups of a node's operands that must have one type."""
    if isinstance(node, (*_COMPARISONS, exp.Between, exp.In)) or _function_name(node) in _CHOICES:
        return [list(node.iter_expressions())]
    if _function_name(node) == "if":
        return [node.expressions[1:]]
    if not isinstance(node, exp.Case):
        return []
    branches = node.args["ifs"]
    results = [*(branch.args["true"] for branch in branches), node.args.get("default")]
    tested = [node.this, *(branch.this for branch in branches)] if node.this else []
    return [[result for result in results if result], tested]


def _is_quoted_number(node: exp.Expr) -> bool:
    return node.is_string and re.fullmatch(r"-?\d+(\.\d+)?", node.name) is not None


def _may_be_zero(divisor: exp.Expr) -> bool:
    if isinstance(divisor, exp.Literal):
        return float(divisor.name) == 0
    return _function_name(divisor) != "nullif"


def _reaches_the_result(node: exp.Expr) -> bool:
    """Tell whether an infinity or NaN here stays one to the end, where it becomes a missing value."""
    while node.parent:
        parent = node.parent
        is_dividend = isinstance(parent, exp.Div) and node is parent.left
        if not (is_dividend or isinstance(parent, exp.Paren | exp.Neg | exp.Add | exp.Sub | exp.Mul)):
            return False
        node = parent
    return True


def _function_name(node: exp.Expr) -> str:
    return node.name.lower() if isinstance(node, exp.Anonymous) else ""


def _wrap(node: exp.Expr, template: str) -> None:
    node.replace(_parse(template.format(_sql(node.unnest()))))


def _parse(text: str) -> exp.Expr:
    return exp.maybe_parse(text, dialect=_AsWritten)


def _sql(node: exp.Expr) -> str:
    return node.sql(dialect=_AsWritten, comments=False)
