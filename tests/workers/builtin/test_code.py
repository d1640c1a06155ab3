"""The calculator, and a worker without a sandbox. tests/interop/ tests run_python."""

import contextlib
import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.rig import error_kind, text
from toolbus import PermissionDeniedError, ToolError
from toolbus_workers import Section
from toolbus_workers.builtin import code
from toolbus_workers.builtin.code import arithmetic, calculate
from toolbus_workers.sources.python.toolset import tools_of


@pytest.mark.parametrize(
    ("expression", "expected"),
    {
        " 2 + 3 * 4\n - 1 ": 13,
        "7 / 2 + 7 // 2 + 7 % 2": 7.5,
        "2 * 3^2 + 1": 19,
        "-2^2": -4,
        "2^3^2": 512,
        "2^-2": 0.25,
        "xor(6, 3) + (6 & 3) + (1 << 4) + (2^2000 >> 1999)": 25,
        "6 \N{MULTIPLICATION SIGN} 7 \N{MINUS SIGN} 4 \N{DIVISION SIGN} 2": 40.0,
        "2**64 + 1": 2**64 + 1,
        "5000000^2": 25 * 10**12,
        "1.0000001^10000000": 1.0000001**10000000,
        "(-1)^(10^100) + 0^(10^100) + (0 << 10^100)": 1,
        "math.sqrt(16) + cos(pi) + ln(e) + log(8, 2)": 7.0,
        "round(1200 * (1 + 0.05/12)^24, ndigits=2)": 1325.93,
        "round(2.6) + round(1234, -2) + round(5, -10^100)": 1203,
        "sum([1, 2]) + max(1, 5) + mean((2, 4)) + prod(2, 3) + lcm(4, 6) + gcd(4, 6)": 31,
        "comb(52, 5) + perm(5, 2) + factorial(0) + comb(3, 10^9)": 2598981,
        "comb(10^9, 10^9 - 1)": 10**9,
        "pow(3, 10^50, 7)": pow(3, 10**50, 7),
        "1 < 2 <= 2": True,
        "factorial(1000) % 1009": math.factorial(1000) % 1009,
        "9 * 10^3999 // 10^3998": 90,
    }.items(),
)
def test_ordinary_mathematics(expression, expected):
    assert calculate(expression) == str(expected)


@pytest.mark.parametrize(
    "expression",
    [
        *("9^9^9", "9**9**9**9", "(10^3000)^3000", "pow(7, 10^12)", "10^4000", "-10^3999 * 10"),
        *("10^3000 * 10^3000", "1 << 10^12", "1 << 10000 << 10000"),
        *("factorial(10^9)", "factorial(factorial(20))", "factorial(10^400)", "perm(10^9)"),
        *("comb(10^9, 10^8)", "comb(10^3000, 5000)", "perm(10^3000, 5000)"),
        *("prod(10^3000, 10^3000, 0)", "lcm(10^3000, 10^3000 + 1)", "pow(3, 10^3999, 10^3999 + 1)"),
        *("1e308 * 10", "1e999", "2.0^5000", "exp(1000)", "10^400 / 3"),
    ],
)
def test_huge_numbers_are_refused(expression):
    with pytest.raises(PermissionDeniedError, match="digits"):
        calculate(expression)


@pytest.mark.parametrize(
    "expression",
    ["pi.real", "(1).__class__()", "[1][0]", "(lambda: 1)()", "f'{1}'", "[1 for x in [1]]"],
)
def test_only_mathematics_is_allowed(expression):
    with pytest.raises(PermissionDeniedError, match="Only numbers"):
        calculate(expression)


@pytest.mark.parametrize(
    ("expression", "advice"),
    [
        ("1/0", "divides by zero"),
        ("sqrt(-1)", "Cannot work that out"),
        ("factorial(-1)", "negative"),
        ("(-8)^0.5", "not a real number"),
        ("'a' * 10^9", "not a real number"),
        ("[0] * 10^9", "commas"),
        ("1,000 + 1", "write 1,000 as 1000"),
        ("sum(1,200, 950)", "write 1,000 as 1000"),
        ("mean([950, 1,200.50])", "write 1,000 as 1000"),
        ("max(1,000)", "write 1,000 as 1000"),
        ("log(1,200)", "write 1,000 as 1000"),
        ("round(12,345)", "write 1,000 as 1000"),
        ("2(3 + 4)", r"a \* is missing"),
        ("(1 + 2)(3 + 4)", r"a \* is missing"),
        ("15% of 80", "15/100"),
        ("5!", r"factorial\(5\)"),
        ("x = 1", "one expression"),
        ("1; 2", "one expression"),
        ("1\0", "null"),
        ("x + 1", "x has no value"),
        ("sqr(4)", "Did you mean 'sqrt'"),
        ("open(1)", "There is no open"),
        pytest.param("-" * 1999 + "1", "too deep", id="deep"),
    ],
)
def test_a_mistake_says_what_to_change(expression, advice):
    with pytest.raises(ToolError, match=advice):
        calculate(expression)


def test_arguments_need_no_spaces():
    assert calculate("gcd(48,180) + sum(1,200,950) + max(1, 200)") == "1363"


def combined(parts):
    operators = st.sampled_from(["+", "-", "*", "/", "//", "%", "^", "<<", ">>", "&", "<", ","])
    functions = st.sampled_from(sorted(arithmetic._FUNCTIONS))
    arguments = st.lists(parts, max_size=3).map(", ".join)
    operation = st.builds("({} {} {})".format, parts, operators, parts)
    return operation | st.builds("{}({})".format, functions, arguments)


NUMBERS = st.sampled_from(["0", "-1", "2", "0.5", "1e308", "9999", "(10^9)", "(-10^3999)", "[]"])


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(st.recursive(NUMBERS, combined, max_leaves=6))
def test_any_expression_gets_a_bounded_number_or_an_explanation(expression):
    with contextlib.suppress(ToolError, PermissionDeniedError):
        assert len(calculate(expression).lstrip("-")) <= arithmetic.MAX_DIGITS


def test_a_sandbox_that_fails_is_not_used(tmp_path, monkeypatch, caplog):
    (tmp_path / "bwrap").write_text("#!/bin/sh\necho 'bwrap: No permissions' >&2\nexit 1\n")
    (tmp_path / "bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    tools = tools_of(code.toolset(Section.read({}, code.KEYS, folder=tmp_path)))
    assert [tool.name for tool in tools] == ["calculate"]
    assert "run_python is not offered" in caplog.text and "No permissions" in caplog.text


async def test_without_bubblewrap_a_worker_still_calculates(rig):
    rig.config("[builtin.code]")
    worker = rig.start("worker", "builtin", *rig.options, env={"PATH": str(rig.folder)})
    bridge = await rig.bridge().offers("calculate")
    assert list(await bridge.tools()) == ["calculate"]
    assert "run_python is not offered" in worker.log and "Install bubblewrap" in worker.log
    assert text(await bridge.call("calculate", {"expression": "2^100"})) == str(2**100)
    assert error_kind(await bridge.call("calculate", {"expression": "9^9^9"})) == "permission"
    assert error_kind(await bridge.call("calculate", {"expression": "1" * 2001})) == "validation"
