"""Formulas in ExprTk's syntax, as ElastiSim's files have them. simpleeval evaluates them, in floating point only."""

import ast
import math
import operator
import re
from collections.abc import Callable, Mapping
from difflib import get_close_matches
from functools import lru_cache
from itertools import pairwise
from typing import Any

from simpleeval import InvalidExpression, SimpleEval

from merlinpy.engine.errors import ConfigError, suggest_name

MAX_LENGTH = 2000

_TOKEN = re.compile(
    r"(?P<number>(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)|(?P<name>[a-z_]\w*)|(?P<sign>[<>=!]=|<>|\*\*|\S)", re.ASCII
)
# `c ? a : b` is rewritten as `c if (a) else b`, so `_Evaluator` reads the condition from the node's body.
_PYTHON_TOKENS = {
    **{
        operator_symbol: operator_symbol
        for operator_symbol in ("+", "-", "*", "/", "%", ",", "<", ">", "<=", ">=", "==", "!=", "and", "or")
    },
    "^": "**",
    "=": "==",
    "<>": "!=",
    "&": "and",
    "|": "or",
    "?": "if (",
    ":": ") else",
    "true": "1.0",
    "false": "0.0",
    **dict.fromkeys("([{", "("),
    **dict.fromkeys(")]}", ")"),
}
_NAME_PREFIX = "v_"  # allows Python keywords such as `lambda` as variable names


def _round_half_away(x: float, digit_count: float = 0) -> float:
    scale = math.pow(10, math.floor(digit_count))
    return math.copysign(math.floor(abs(x) * scale + 0.5), x) / scale


_MATH_FUNCTION_NAMES = (
    "acos acosh asin asinh atan atan2 atanh ceil cos cosh erf erfc exp expm1 floor hypot log10 log1p log2 pow"
)
FUNCTIONS: dict[str, Callable[..., float]] = {
    **{name: getattr(math, name) for name in f"{_MATH_FUNCTION_NAMES} sin sinh sqrt tan tanh trunc".split()},
    "abs": math.fabs,
    "avg": lambda *values: math.fsum(values) / len(values),
    "clamp": lambda minimum, x, maximum: minimum if x < minimum else min(x, maximum),
    "frac": lambda x: math.modf(x)[0],
    "if": lambda condition, if_true, if_false: if_true if condition else if_false,
    "inrange": lambda minimum, x, maximum: minimum <= x <= maximum,
    "log": lambda x: math.log(x),
    "logn": lambda x, base: math.log(x) / math.log(base),
    "max": lambda x, *other_values: max((x, *other_values)),
    "min": lambda x, *other_values: min((x, *other_values)),
    "mul": lambda *values: math.prod(values),
    "not": operator.not_,
    "root": lambda x, n: math.pow(x, 1 / n),
    "round": lambda x: _round_half_away(x),
    "roundn": _round_half_away,
    "sgn": lambda x: (x > 0) - (x < 0),
    "sum": lambda *values: math.fsum(values),
}
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: math.pow,
    ast.Mod: math.fmod,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
}


class _Evaluator(SimpleEval):  # type: ignore[misc]
    """ExprTk semantics: every value is a float, logical operators return 0 or 1, and comparisons do not chain."""

    def _eval(self, node: ast.AST) -> float:
        return float(super()._eval(node))

    def _eval_ifexp(self, node: ast.IfExp) -> float:
        return self._eval(node.test if self._eval(node.body) else node.orelse)

    def _eval_call(self, node: ast.Call) -> Any:
        if isinstance(node.func, ast.Name) and node.func.id == f"{_NAME_PREFIX}if" and len(node.args) == 3:
            return self._eval(node.args[1 if self._eval(node.args[0]) else 2])  # evaluates only the selected branch
        return super()._eval_call(node)

    def _eval_boolop(self, node: ast.BoolOp) -> bool:
        return bool(super()._eval_boolop(node))

    def _eval_compare(self, node: ast.Compare) -> float:
        value = self._eval(node.left)
        for operator_symbol, right_operand in zip(node.ops, node.comparators, strict=True):
            value = _OPERATORS[type(operator_symbol)](value, self._eval(right_operand))
        return value


@lru_cache(maxsize=4096)
def _parse_formula(text: str) -> tuple[ast.expr, frozenset[str]]:
    """Return the formula's Python syntax tree and the names of its variables."""
    if len(text) > MAX_LENGTH:
        raise ConfigError(f"is longer than the limit of {MAX_LENGTH:,} characters.")
    tokens = [(match.lastgroup, match[0]) for match in _TOKEN.finditer(text.lower())]
    python_tokens, variables, is_after_operand = [], set(), False
    for (token_type, token), (_, next_token) in pairwise([*tokens, (None, "")]):
        is_call = token_type == "name" and token in FUNCTIONS and next_token == "("
        if token in _PYTHON_TOKENS:
            python_token = _PYTHON_TOKENS[token]
        elif token_type == "sign":
            raise ConfigError(f"cannot have {token!r}.{' A power is written with ^.' * (token == '**')}")
        elif token_type == "number":
            python_token = repr(float(token)).replace("inf", "1e999")
        else:
            python_token = _NAME_PREFIX + token
            if not is_call:
                variables.add(token)
        if is_after_operand and (python_token == "(" or python_token.startswith(_NAME_PREFIX)):
            python_tokens.append("*")  # implicit multiplication: 2x, 2(x + 1)
        python_tokens.append(python_token)
        is_after_operand = python_token == ")" or not (is_call or token in _PYTHON_TOKENS)
    try:
        return ast.parse(" ".join(python_tokens), mode="eval").body, frozenset(variables)
    except SyntaxError, RecursionError, MemoryError:
        raise ConfigError("is not well formed. Check its operators and brackets.") from None


def evaluate_formula(text: str, variables: Mapping[str, object]) -> float:
    """Evaluate the formula `text`. `variables` maps lower-case names to numbers or to other formulas."""
    try:
        return _evaluate_recursively(text, dict(variables), ())
    except RecursionError:
        raise ConfigError(f"the formula {text[:80]!r} is nested too deeply.") from None


def _evaluate_recursively(text: str, variables: dict[str, Any], enclosing_names: tuple[str, ...]) -> float:
    subject = f"the formula {text[:80]!r}"
    try:
        syntax_tree, variable_names = _parse_formula(text)
    except ConfigError as error:
        raise ConfigError(f"{subject} {error}") from None
    for name in sorted(variable_names):
        if name not in variables:
            candidates = [*variables, *FUNCTIONS] if re.search(rf"{name}\s*\(", text.lower()) else [*variables]
            close_matches = get_close_matches(name, candidates)
            hint = suggest_name(name, candidates) if close_matches else f"Give one, as with --arg {name}=1."
            raise ConfigError(f"{subject} uses {name!r}, which is none of the job's arguments. {hint}")
        if name in enclosing_names:
            raise ConfigError(f"the argument {name!r} is defined by itself.")
        if isinstance(variables[name], str):
            variables[name] = _evaluate_recursively(variables[name], variables, (*enclosing_names, name))
    functions = {_NAME_PREFIX + name: function for name, function in FUNCTIONS.items()}
    try:
        evaluator = _Evaluator(_OPERATORS, functions, {_NAME_PREFIX + name: variables[name] for name in variable_names})
        value: float = evaluator.eval(text, syntax_tree)
    except ZeroDivisionError:
        raise ConfigError(f"{subject} divides by zero.") from None
    except TypeError, InvalidExpression:
        raise ConfigError(f"{subject} is not well formed. Check its commas and function arguments.") from None
    except ValueError, OverflowError:
        value = math.nan
    if not math.isfinite(value):
        raise ConfigError(f"{subject} has no finite value.")
    return value
