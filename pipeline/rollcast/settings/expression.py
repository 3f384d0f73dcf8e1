"""Parses a reward expression against a whitelist. It is never run as Python."""

import ast
import math
import re
import unicodedata
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from rollcast.errors import RollcastError, suggest

MAX_CHARACTERS = 10_000
MAX_DEPTH = 100
# The least and the most arguments.
FUNCTIONS = {
    **dict.fromkeys(("abs", "sqrt", "exp", "log", "sin", "cos", "tanh"), (1, 1)),
    **dict.fromkeys(("min", "max"), (2, 100)),
    "atan2": (2, 2),
    "clip": (3, 3),
    "where": (3, 3),
}
# Each as the function of a `Call`, which has torch's name wherever torch has one that fits.
OPERATORS: dict[type[ast.AST], str] = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.Div: "div",
    ast.Pow: "pow",
    ast.Mod: "remainder",
    ast.Lt: "lt",
    ast.LtE: "le",
    ast.Gt: "gt",
    ast.GtE: "ge",
    ast.Eq: "eq",
    ast.NotEq: "ne",
    ast.And: "and",
    ast.Or: "or",
}
HOW_TO_WRITE = (
    "Use numbers, column names (in `backticks` if they hold spaces), + - * / **, comparisons, "
    f"and, or, not, prev, next, {', '.join(FUNCTIONS)}."
)


@dataclass(frozen=True)
class ColumnReference:
    name: str
    back: int = 0  # rows before the current one; -1 is the next


@dataclass(frozen=True)
class Call:
    function: str
    arguments: tuple["Expression", ...]


Expression = float | ColumnReference | Call


def parse(text: str) -> Expression:
    """Raises ValueError, with a phrase that follows the word "expression"."""
    return _convert(_syntax_tree(text), back=0, depth=1)


def terms_of(text: str) -> dict[str, float]:
    """The parts of a sum, with their factors: `-0.02 * (steam + 1)` gives `{"steam": -0.02}`."""
    found: dict[str, float] = {}
    for term, factor in _terms(_syntax_tree(text), 1.0):
        found[term] = found.get(term, 0) + factor
    return {term: factor for term, factor in found.items() if factor}


def _terms(node: ast.expr, factor: float) -> Iterator[tuple[str, float]]:
    number, rest = _without_numbers(node)
    factor *= number
    match rest:
        case ast.BinOp(op=ast.Add() | ast.Sub() as sign):
            yield from _terms(rest.left, factor)
            yield from _terms(rest.right, -factor if isinstance(sign, ast.Sub) else factor)
        case ast.expr():
            yield ast.unparse(rest), factor


def _without_numbers(node: ast.expr) -> tuple[float, ast.expr | None]:
    """A product's signs and numbers, and what is left of it."""
    match node:
        case ast.Constant(value=int(number) | float(number)):
            return number, None
        case ast.UnaryOp(op=ast.UAdd() | ast.USub() as sign):
            factor, rest = _without_numbers(node.operand)
            return -factor if isinstance(sign, ast.USub) else factor, rest
        case ast.BinOp(op=ast.Mult() | ast.Div() as operator):
            (first, left), (second, right) = map(_without_numbers, (node.left, node.right))
            if isinstance(operator, ast.Div):
                second, left = 1 / (second or math.inf), left or (right and ast.Constant(1))
            rest = ast.BinOp(left, operator, right) if left and right else left or right
            return first * second, rest
    return 1.0, node


def _syntax_tree(text: str) -> ast.expr:
    if len(text) > MAX_CHARACTERS:
        raise ValueError(f"is longer than {MAX_CHARACTERS:,} characters. Use reward.function.")
    # Quoted text is passed over, so that a backtick inside it stays what it is.
    source = re.sub(r"""("[^"]*"|'[^']*')|`([^`]*)`""", lambda m: m[1] or repr(m[2]), text)
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(source.replace("\n", " ").strip(), mode="eval")
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        cause = getattr(error, "msg", "it is nested too deeply")
        raise ValueError(f"{text[:80]!r} cannot be read: {cause}. {HOW_TO_WRITE}") from None
    return tree.body


def columns_in(expression: Expression) -> Iterator[ColumnReference]:
    if isinstance(expression, ColumnReference):
        yield expression
    elif isinstance(expression, Call):
        for argument in expression.arguments:
            yield from columns_in(argument)


def find_column(column: ColumnReference, observed: Sequence[str], actions: Sequence[str]) -> int:
    """Its place among the observed columns and then the actions."""
    names = [*observed, *actions]
    # Python's parser normalises a bare name, so that the micro sign becomes a Greek mu.
    normalised = [unicodedata.normalize("NFKC", name) for name in names]
    if column.name not in names and column.name not in normalised:
        raise RollcastError(
            f"reward.expression: {column.name!r} is no state, action or outside input. "
            f"{suggest(column.name, names)}"
        )
    place = (names if column.name in names else normalised).index(column.name)
    if column.back < 0 and place >= len(observed):
        raise RollcastError(
            f"reward.expression: next({column.name}) is an action that is not chosen yet. "
            f"Write {column.name} - prev({column.name}) for a change."
        )
    return place


def _convert(node: ast.expr, back: int, depth: int) -> Expression:
    if depth > MAX_DEPTH:
        raise ValueError(f"is nested more than {MAX_DEPTH} deep. Use reward.function.")

    def call(function: str, *parts: ast.expr) -> Call:
        return Call(function, tuple(_convert(part, back, depth + 1) for part in parts))

    match node:
        case ast.Name(id=name) | ast.Constant(value=str(name)):
            if back < -1:
                raise ValueError("looks more than one row ahead. Use next() once.")
            return ColumnReference(name, back)
        case ast.Constant(value=int(number) | float(number)) if abs(number) < 1e38:
            return float(number)
        case ast.UnaryOp(op=ast.UAdd()):
            return _convert(node.operand, back, depth + 1)
        case ast.UnaryOp(op=ast.USub() | ast.Not() as operator):
            return call("logical_not" if isinstance(operator, ast.Not) else "neg", node.operand)
        case ast.BinOp(op=ast.Div() | ast.Mod(), right=ast.Constant(value=0)):
            raise ValueError(f"divides by zero in {_excerpt(node)!r}. Choose another divisor.")
        case ast.BinOp() if type(node.op) in OPERATORS:
            return call(OPERATORS[type(node.op)], node.left, node.right)
        case ast.BoolOp():
            return call(OPERATORS[type(node.op)], *node.values)
        case ast.Compare() if all(type(operator) in OPERATORS for operator in node.ops):
            sides = call("compare", node.left, *node.comparators).arguments
            tests = (Call(OPERATORS[type(op)], sides[i : i + 2]) for i, op in enumerate(node.ops))
            if len(node.ops) > 1 and sum(isinstance(n, ast.Compare) for n in ast.walk(node)) > 1:
                raise ValueError("has a comparison inside a chain of them. Join them with `and`.")
            return Call("and", (1.0, *tests))
        case ast.IfExp():
            return call("where", node.test, node.body, node.orelse)
        case ast.Call(func=ast.Name(id="prev" | "next" as name), args=[inner], keywords=[]):
            return _convert(inner, back + (1 if name == "prev" else -1), depth + 1)
        case ast.Call(
            func=ast.Name(id="prev"), args=[inner, ast.Constant(value=int(rows))], keywords=[]
        ):
            return _convert(inner, back + rows, depth + 1)
        case ast.Call(func=ast.Name(id=name), keywords=[]) if name in FUNCTIONS:
            least, most = FUNCTIONS[name]
            if not least <= len(node.args) <= most:
                count = f"{least} or more" if most > least else least
                raise ValueError(f"gives {name} {len(node.args)} argument(s). It takes {count}.")
            return call(name, *node.args)
    raise ValueError(f"may not hold {_excerpt(node)!r}. {HOW_TO_WRITE}")


def _excerpt(node: ast.AST) -> str:
    try:
        return ast.unparse(node)[:60]
    except (RecursionError, ValueError):
        return type(node).__name__
