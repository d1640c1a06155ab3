"""Figures as Markdown tables, which can be pasted into the docs."""

from collections.abc import Iterable

from benchmarks.harness.rounds import Figures

FIGURES = ("p50 ms", "p99 ms", "CPU µs/call")


def print_head(words: Iterable[str], numbers: Iterable[str]) -> None:
    words, numbers = list(words), list(numbers)
    print()
    print_row(*words, *numbers)
    print_row(*["---"] * len(words), *["--:"] * len(numbers))


def print_row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def cells(figures: Figures, base: Figures) -> list[str]:
    """Calls a second, their ratio to those of `base`, and the FIGURES."""
    rate, p50, p99, cpu, *_ = figures
    ratio = rate / base.calls_per_second
    return [f"{rate:,.0f}", f"{ratio:.2f}", f"{p50:.2f}", f"{p99:.2f}", f"{cpu:,.0f}"]
