"""`[builtin.code]`: a calculator, and Python in a sandbox."""

import logging
from typing import Annotated

import msgspec

from toolbus import ToolError
from toolbus_workers import Example, Section, Toolset, readers
from toolbus_workers.builtin.code import arithmetic
from toolbus_workers.builtin.code.sandbox import Sandbox, SandboxError

log = logging.getLogger(__name__)

KEYS = {"time_limit": readers.duration("1s", "4m"), "memory_mb": readers.count(64, 65_536)}

Expression = Annotated[str, msgspec.Meta(min_length=1, max_length=arithmetic.MAX_LENGTH)]
Program = Annotated[str, msgspec.Meta(min_length=1, max_length=200_000)]


def toolset(section: Section) -> Toolset:
    tools = Toolset()
    example = Example("What is 2 to the 10th, plus 1?", {"expression": "2^10 + 1"}, result="1025")
    tools.tool(read_only=True, risk=0, examples=[example])(calculate)
    try:
        sandbox = Sandbox(**section.settings)
        sandbox.probe()
    except SandboxError as error:
        log.warning("run_python is not offered, because it has no working sandbox: %s", error)
        return tools

    @tools.tool(
        risk=4,
        sandbox="bubblewrap",
        idempotent=True,  # nothing outlasts a run
        concurrency=4,
        timeout=sandbox.time_limit + 30,
    )
    async def run_python(code: Program) -> str:
        """Run a Python program and return what it prints. Use it for work that takes several steps.

        It has only the standard library, no network, no input and none of the user's files, and
        is stopped if it takes much time or memory. Each run starts afresh: variables, and files
        written to the working folder, are gone afterwards.

        Args:
            code: The whole program. It must print() whatever you want to see.
        """
        run = await sandbox.run(code)
        printed = run.stdout + (f"\n[stderr]\n{run.stderr}" if run.stderr else "")
        if run.problem:
            raise ToolError(f"{run.problem}\n{printed}".rstrip())
        return printed or "The program printed nothing. Use print() to see a value."

    return tools


def calculate(expression: Expression) -> str:
    """Work out one mathematical expression. Use it for any arithmetic that has to be right.

    Whole numbers are exact; other results are floating-point. `^` and `**` both raise to a power,
    and `%` is the remainder. It knows pi, e and the usual functions, such as sqrt, log (natural),
    log10, sin (in radians), round, factorial, comb, gcd, sum, mean and stdev.

    Args:
        expression: In Python's notation, such as `1200 * (1 + 0.05/12)^24` or `mean([3, 5, 10])`.
            Write numbers without commas or units.
    """
    return str(arithmetic.evaluate(expression))
