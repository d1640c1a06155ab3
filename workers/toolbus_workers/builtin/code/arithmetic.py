"""Mathematical expressions, evaluated by simpleeval with only numbers and bounded operations.

Python cannot interrupt an operation on big integers. So every value is checked, and an operation
that can leap from small operands to a huge result is checked before it starts.
"""

import ast
import functools
import math
import operator
import re
import statistics
from collections.abc import Callable
from typing import Any

import simpleeval

from toolbus import PermissionDeniedError, ToolError
from toolbus_workers import nearest

MAX_LENGTH = 2000
MAX_DIGITS = 4000
_TOO_LARGE = 10**MAX_DIGITS
_MAX_BITS = _TOO_LARGE.bit_length()
# Replaced before parsing, so that `^` also binds as tightly as a power does.
_SPELLINGS = str.maketrans(
    {
        "^": "**",
        "\N{MULTIPLICATION SIGN}": "*",
        "\N{DIVISION SIGN}": "/",
        "\N{MINUS SIGN}": "-",
        "\N{GREEK SMALL LETTER PI}": "pi",
        "\n": " ",
        "\r": " ",
    }
)
# In sum(1,200, 950) or max(1,000), a comma is meant to group digits. In gcd(48,180) it is not.
_GROUPED_DIGITS = re.compile(r"\d,0\d\d|(?<![\d.])\d{1,3},\d{3}(\.\d+)?, |, \d{1,3},\d{3}\b")
# These take one number or two, so log(1,200) has a value whichever way it is read.
_ONE_OR_TWO = re.compile(r"\b(log|round)\s*\(\s*-?\d{1,3},\d{3}(\.\d+)?\s*\)")
_COMMAS = "commas only separate a function's arguments; write 1,000 as 1000"

Number = int | float


def evaluate(expression: str) -> Number:
    source = re.sub(r"\bmath\.", "", expression.translate(_SPELLINGS)).strip()
    try:
        return _number(_Calculator().eval(source, _parse(source)))
    except SyntaxError as error:
        advice = "Write one expression with every operator, as in 2*(3 + 4) or factorial(5)."
        if "%" in source:
            advice += " For a percentage, write 15% of 80 as 15/100 * 80."
        raise ToolError(f"Cannot read the expression: {error.msg}. {advice}") from None
    except simpleeval.FunctionNotDefined as error:
        name = error.func_name
        raise ToolError(f"There is no {name}(). {nearest(name, _FUNCTIONS)}") from None
    except simpleeval.NameNotDefined as error:
        known = ", ".join(_CONSTANTS)
        raise ToolError(f"{error.name} has no value. Use a number, or one of {known}.") from None
    except simpleeval.InvalidExpression:
        raise PermissionDeniedError(
            "Only numbers, arithmetic, comparisons and mathematical functions are allowed."
        ) from None
    except OverflowError:
        raise PermissionDeniedError(
            f"A number is too large. Whole numbers may have {MAX_DIGITS} digits, and others may "
            "reach 1e308, at every step. Try working with logarithms."
        ) from None
    except (RecursionError, MemoryError):  # the parser raises either
        raise ToolError("The expression is too deep. For a long sum, use sum([...]).") from None
    except ZeroDivisionError:
        raise ToolError("The expression divides by zero.") from None
    except (TypeError, ValueError) as error:
        raise ToolError(f"Cannot work that out: {error}.") from None


def _parse(source: str) -> ast.expr:
    if _GROUPED_DIGITS.search(source) or _ONE_OR_TWO.search(source):
        raise ValueError(f"{_COMMAS}, and put a space after each comma between arguments")
    tree = ast.parse(source, mode="eval").body
    for node in ast.walk(tree):
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Constant | ast.BinOp):
            raise SyntaxError("a * is missing before a bracket")
    return tree


def _number(value: object) -> Number:
    if isinstance(value, list):
        raise TypeError(_COMMAS)
    if not isinstance(value, Number):
        raise TypeError("a value is not a real number")
    if not abs(value) < _TOO_LARGE:
        raise OverflowError
    return value


def _expect_bits(at_least: Number) -> None:
    if at_least > _MAX_BITS:
        raise OverflowError


def _power(base: Any, exponent: Any, modulus: int | None = None) -> Any:
    if modulus is not None:
        if max(abs(exponent), abs(modulus)) >= 10**100:
            raise PermissionDeniedError("pow() allows an exponent and a modulus of 100 digits.")
        return pow(base, exponent, modulus)
    if isinstance(base, int) and isinstance(exponent, int) and abs(base) > 1:
        _expect_bits((base.bit_length() - 1) * exponent)
    return base**exponent


def _shift(number: int, places: int) -> int:
    _expect_bits(places if number else 0)
    return number << places


def _factorial(n: int) -> int:
    return _perm(n, n)


def _perm(n: int, k: int | None = None) -> int:
    k = n if k is None else k
    if 0 < k <= n:
        _expect_bits(k * (math.log2(n) - math.log2(math.e)))
    return math.perm(n, k)


def _comb(n: int, k: int) -> int:
    if (fewer := min(k, n - k)) > 0:
        _expect_bits(fewer * (math.log2(n) - math.log2(fewer)))
    return math.comb(n, k)


def _round(number: Number, ndigits: int | None = None) -> Number:
    # Rounding an integer to -n digits computes 10**n.
    return round(number, ndigits and max(ndigits, -MAX_DIGITS - 1))


def _stepwise(step: Callable[[Any, Any], Number]) -> Callable[[list[Any]], Any]:
    """Checks the running result, and not only the last."""
    return lambda numbers: functools.reduce(lambda a, b: _number(step(a, b)), [1, *numbers])


def _of_many(function: Callable[[list[Any]], Any]) -> Callable[..., Any]:
    """Takes both f(1, 2) and f([1, 2])."""

    def call(*given: Any) -> Any:
        numbers = given[0] if len(given) == 1 and isinstance(given[0], list) else given
        return function([_number(each) for each in numbers])

    return call


def _on_numbers(function: Callable[..., Any]) -> Callable[..., Any]:
    """Keeps lists from an operator: `[0] * 10**9` would fill the memory."""
    return lambda *operands: function(*map(_number, operands))


_CONSTANTS = {"pi": math.pi, "e": math.e, "tau": math.tau}
_FROM_MATH = (
    "sqrt cbrt isqrt exp expm1 log log2 log10 log1p sin cos tan asin acos atan atan2 sinh cosh "
    "tanh asinh acosh atanh degrees radians hypot floor ceil trunc fabs fmod erf erfc gamma lgamma"
)
_FUNCTIONS = {name: getattr(math, name) for name in _FROM_MATH.split()} | {
    "abs": abs,
    "int": int,
    "float": float,
    "ln": math.log,
    "xor": operator.xor,
    "pow": _power,
    "round": _round,
    "factorial": _factorial,
    "perm": _perm,
    "comb": _comb,
    "min": _of_many(min),
    "max": _of_many(max),
    "sum": _of_many(sum),
    "prod": _of_many(_stepwise(operator.mul)),
    "lcm": _of_many(_stepwise(math.lcm)),
    "gcd": _of_many(lambda numbers: math.gcd(*numbers)),
    "mean": _of_many(statistics.mean),
    "median": _of_many(statistics.median),
    "stdev": _of_many(statistics.stdev),
    "variance": _of_many(statistics.variance),
}
_OPERATORS: dict[type[ast.AST], Callable[..., Any]] = simpleeval.DEFAULT_OPERATORS | {
    ast.Pow: _power,
    ast.LShift: _shift,
    ast.RShift: operator.rshift,
}


class _Calculator(simpleeval.SimpleEval):  # type: ignore[misc]
    def __init__(self) -> None:
        operators = {node: _on_numbers(function) for node, function in _OPERATORS.items()}
        super().__init__(operators, _FUNCTIONS, _CONSTANTS)
        kept = (ast.Name, ast.UnaryOp, ast.BinOp, ast.BoolOp, ast.Compare, ast.IfExp, ast.Call)
        self.nodes: dict[type[ast.AST], Callable[[Any], Any]] = {
            **{node: self._checked(self.nodes[node]) for node in kept},
            ast.keyword: self.nodes[ast.keyword],
            ast.Constant: lambda node: _number(node.value),
            ast.List: self._list,
            ast.Tuple: self._list,
        }

    @staticmethod
    def _checked(handler: Callable[[Any], Any]) -> Callable[[Any], Number]:
        return lambda node: _number(handler(node))

    def _list(self, node: ast.List | ast.Tuple) -> list[Any]:
        return [self._eval(each) for each in node.elts]
