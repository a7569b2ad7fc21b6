"""Evaluate formulas over a population's columns. The syntax tree is interpreted, and is never executed as code."""

import ast
import warnings
from collections.abc import Callable
from functools import reduce
from itertools import pairwise
from typing import Any

import numpy as np

from nonresponse._linalg.arrays import BoolArray, FloatArray
from nonresponse._runtime.messages import format_suggestion
from nonresponse.data.codes import match_codes
from nonresponse.data.columns import Categories, format_label, holds_numbers
from nonresponse.data.typed import TypedColumns
from nonresponse.exceptions import InputError

MAX_FORMULA_LENGTH = 10_000
_ROLE = "in the formula"


def standardize(values: FloatArray) -> FloatArray:
    """Scale `values` to mean 0 and standard deviation 1. Missing values, and all values of a constant, become 0."""
    present = values[~np.isnan(values)]
    if not len(present) or np.ptp(present) == 0:
        return np.zeros(len(values))
    return np.where(np.isnan(values), 0.0, (values - present.mean()) / present.std())


_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Pow: np.power,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
    ast.And: np.logical_and,
    ast.Or: np.logical_or,
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
    ast.Eq: np.equal,
    ast.NotEq: lambda left, right: (left < right) | (left > right),
}
# Each function with its number of arguments.
_FUNCTIONS: dict[str, tuple[Callable[..., Any], int]] = {
    "exp": (np.exp, 1),
    "log": (np.log, 1),
    "sqrt": (np.sqrt, 1),
    "abs": (np.abs, 1),
    "z": (standardize, 1),
    "min": (np.minimum, 2),
    "max": (np.maximum, 2),
    "fill": (lambda values, replacement: np.where(np.isnan(values), replacement, values), 2),
}


def _match_column_name(node: ast.expr) -> str | None:
    match node:
        case ast.Name(name) | ast.Call(ast.Name("column"), [ast.Constant(str(name))], []):
            return name
    return None


def _match_constant(node: ast.expr) -> str | float | None:
    match node:
        case ast.Constant(str(value) | int(value) | float(value)):
            return value
        case ast.UnaryOp(ast.USub(), ast.Constant(int(value) | float(value))):
            return -value
    return None


class ResponseFormula:
    """An evaluated formula, with a value for each row in `values` and its trailing `key=number` pairs in `options`."""

    def __init__(self, text: str, columns: TypedColumns) -> None:
        self.columns = columns
        self.rows = np.arange(len(columns.frame))
        self.column_names: list[str] = []
        if len(text) > MAX_FORMULA_LENGTH:
            raise InputError(f"A formula may have up to {MAX_FORMULA_LENGTH:,} characters.")
        try:
            with np.errstate(all="ignore"):
                expression, self.options = _parse_formula(text)
                self.values = self._evaluate(expression)
        except RecursionError, OverflowError:
            raise InputError("The formula is nested too deeply, or holds too large a number.") from None

    def _evaluate(self, node: ast.expr) -> FloatArray:
        return np.broadcast_to(np.asarray(self._evaluate_node(node), float), len(self.rows))

    def _evaluate_node(self, node: ast.expr) -> Any:
        name = _match_column_name(node)
        if name is not None:
            return self._read_numbers(name)
        match node:
            case ast.Constant(int(value) | float(value)):
                return float(value)
            case ast.BinOp(left, operator, right) if type(operator) in _OPERATORS:
                return _OPERATORS[type(operator)](self._evaluate(left), self._evaluate(right))
            case ast.UnaryOp(ast.Not(), operand):
                return ~self._evaluate_condition(operand)
            case ast.UnaryOp(sign, operand) if type(sign) in _OPERATORS:
                return _OPERATORS[type(sign)](self._evaluate(operand))
            case ast.BoolOp(operator, parts):
                return reduce(_OPERATORS[type(operator)], map(self._evaluate_condition, parts))
            case ast.Compare(first, comparisons, others):
                pairs = zip(comparisons, pairwise([first, *others]), strict=True)
                return np.all(
                    [self._evaluate_comparison(node, comparison, *operands) for comparison, operands in pairs], axis=0
                )
            case ast.Call(ast.Name("missing"), [argument], []):
                name = _match_column_name(argument)
                if name is not None:
                    return self._read_categories(name).codes < 0
            case ast.Call(ast.Name(function_name), arguments, []) if function_name in _FUNCTIONS:
                function, argument_count = _FUNCTIONS[function_name]
                if len(arguments) == argument_count:
                    return function(*map(self._evaluate, arguments))
        raise _make_unsupported_error(node)

    def _read_numbers(self, name: str) -> FloatArray:
        self.column_names.append(name)
        cells = self.columns.get_cells(name, _ROLE)
        if cells.dtype == bool:
            return cells.to_numpy(float)
        values = self.columns.get_values(name, _ROLE, self.rows, few_values_are_codes=False)
        if isinstance(values, np.ndarray):
            return values
        if holds_numbers(cells):
            return self.columns.get_numbers(name, _ROLE, self.rows)
        raise InputError(f"'{name}' is a category, so compare it with a level, as in ({name} == 'LEVEL').")

    def _evaluate_condition(self, node: ast.expr) -> BoolArray:
        values = self._evaluate(node)
        if not np.isin(values, (0, 1)).all():
            raise InputError(f"'and', 'or' and 'not' take conditions, but {ast.unparse(node)} is not always 0 or 1.")
        return np.asarray(values == 1)

    def _evaluate_comparison(self, node: ast.expr, operator: ast.cmpop, left: ast.expr, right: ast.expr) -> Any:
        """Evaluate one comparison of the chain `node`. Any comparison with a missing value is false."""
        is_membership = isinstance(operator, ast.In | ast.NotIn)
        is_equality = isinstance(operator, ast.Eq | ast.NotEq)
        elements = right.elts if is_membership and isinstance(right, ast.List | ast.Tuple | ast.Set) else [right]
        levels = list(map(_match_constant, elements))
        name = _match_column_name(left)
        if name is not None and None not in levels and (is_membership or is_equality):
            return self._match_levels(name, levels, is_negated=isinstance(operator, ast.NotEq | ast.NotIn))
        if type(operator) not in _OPERATORS:
            raise _make_unsupported_error(node)
        return _OPERATORS[type(operator)](self._evaluate(left), self._evaluate(right))

    def _match_levels(self, name: str, levels: list[Any], *, is_negated: bool) -> BoolArray:
        categories = self._read_categories(name)
        is_match = np.zeros(len(self.rows), bool)
        for level in map(format_label, levels):
            has_level = match_codes([level], categories)[categories.codes]
            if not has_level.any():
                raise InputError(f"'{name}' has no level '{level}'. {format_suggestion(level, categories.labels)}")
            is_match |= has_level
        return np.asarray((is_match != is_negated) & (categories.codes >= 0))

    def _read_categories(self, name: str) -> Categories:
        self.column_names.append(name)
        return self.columns.get_categories(name, _ROLE, self.rows)


def _parse_formula(text: str) -> tuple[ast.expr, dict[str, float]]:
    """Return the expression in `text` and its options, by parsing them as the arguments of a call."""
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(f"formula(\n{text}\n)", mode="eval").body
    except MemoryError:
        # This is how the parser reports an overflow of its own stack.
        raise InputError("The formula is nested too deeply.") from None
    except (SyntaxError, ValueError) as error:
        raise InputError(
            f"The formula cannot be read: {getattr(error, 'msg', error)}. Write products with *, equality with == and "
            "a name with spaces as column('my name')."
        ) from None
    match tree:
        case ast.Call(ast.Name("formula"), [expression], keywords):
            options = {str(keyword.arg): _match_constant(keyword.value) for keyword in keywords}
            numbers = {key: float(value) for key, value in options.items() if isinstance(value, int | float)}
            if len(numbers) == len(keywords):
                return expression, numbers
    raise InputError("Give one formula, with a point as the decimal mark, and after it only options such as rate=0.6.")


def _make_unsupported_error(node: ast.expr) -> InputError:
    return InputError(
        f"A formula cannot hold {ast.unparse(node)[:80]}. It may have numbers, columns, + - * / **, comparisons with "
        "the column first, in, and, or, not, and the functions exp(x), log(x), sqrt(x), abs(x), z(x), min(x, y), "
        "max(x, y), fill(x, y), missing(COLUMN) and column('NAME')."
    )
