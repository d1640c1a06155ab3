"""One start of a batch: read its files, refuse what could repeat a write, send, and sum up.

Before a line is sent, the state file says so. Its result goes to the output. A line that is in the
first and not in the second is *in doubt*, and only its idempotency key can tell what became of it.
"""

import asyncio
import dataclasses
import itertools
import sqlite3
from collections.abc import Collection, Iterable
from contextlib import ExitStack, closing
from pathlib import Path

import msgspec

from toolbus.config import values
from toolbus.model.batches import KeyTerms, OwnKeys
from toolbus.model.errors import Kind, SetupError
from toolbus_cli import mcp_client
from toolbus_cli.batch.caller import Caller
from toolbus_cli.batch.calls_file import read_calls
from toolbus_cli.batch.progress import Progress, Tally, checking
from toolbus_cli.batch.results_file import ResultsFile
from toolbus_cli.batch.sender import Sender
from toolbus_cli.batch.state import State
from toolbus_cli.output import cell, counted, echo, one_line
from toolbus_cli.remote import Remote

_MOST_NAMED = 50
_MOST_SET_ASIDE = 100
"""As many as a caller can have requests for approval."""
_SKIPPED = {
    "kind": Kind.OUTCOME_UNKNOWN,
    "message": "It may have been sent, and its key is gone. Check whether it took effect.",
    "safe": False,
}


@dataclasses.dataclass
class Batch:
    remote: Remote
    calls: Path
    output: Path
    wait: bool
    patience: float
    in_doubt: str | None
    """What to do with lines whose keys are gone: "skip" or "send"."""

    def __post_init__(self) -> None:
        # It goes with the input, so that a forgotten --output does not start the batch afresh.
        calls = self.calls.resolve() if self.calls.is_symlink() else self.calls
        self._state_path = calls.with_name(f"{calls.name}.state")
        self._state = State()

    def run(self) -> Tally:
        """Raises SetupError only before it has sent anything."""
        with closing(self._state), ExitStack() as files:
            try:
                sender = self._prepare(files)
            except OSError as error:
                name = error.filename or self.output
                raise SetupError(f"Cannot write {name}: {error.strerror}.") from None
            except sqlite3.Error as error:
                raise SetupError(f"Cannot keep the batch's state: {error}.") from None
            if not sender:
                return self._sum_up(Tally.of(self._state.counts()), None)
            with sender.progress.shown():
                asyncio.run(sender.run())
            return self._sum_up(sender.progress.tally, sender.reasons)

    def _prepare(self, files: ExitStack) -> Sender | None:
        """None if there is nothing to send. A new batch that is refused leaves no file behind."""
        state = self._state
        self._check_paths()
        state.add_lines(checking(read_calls(self.calls), self.calls))
        results = self._open(files) if self._state_path.exists() else None
        if not Tally.of(state.counts()).left:
            return None
        own = msgspec.convert(self.remote.ask("GET", "/own/keys"), OwnKeys)
        schemas = {each["name"]: each["inputSchema"] for each in mcp_client.list_tools(self.remote)}
        self._check_tools(schemas)
        results = results or self._open(files)
        self._check_caller(own.caller)
        self._settle_doubts(own.terms, results)
        state.belongs_to(own.caller, own.terms.scope)
        state.put_off_troubled()
        caller = Caller(self.remote, own.terms, schemas)
        return Sender(caller, state, results, Progress(state.counts()), self.patience, self.wait)

    def _check_paths(self) -> None:
        calls, output, state = self.calls, self.output, self._state_path
        if not calls.is_file():
            raise SetupError(f"{calls} is no regular file, so it could not be read again.")
        if output.resolve() == state.resolve() or (output.exists() and output.samefile(calls)):
            raise SetupError(f"{output} is the batch's own input or state. Name another --output.")
        if output.exists() and not output.is_file():
            raise SetupError(f"{output} is no regular file. Name another --output.")
        if output.exists() and not state.exists():
            raise SetupError(
                f"{output} exists, but {state} does not, so the calls in {calls} may have run "
                "already. To send them all as a new batch, delete it or name another --output."
            )

    def _open(self, files: ExitStack) -> ResultsFile:
        state = self._state
        state.attach(self._state_path)
        results = files.enter_context(closing(ResultsFile(self.output)))
        for ref, ending in checking(results.recover(is_ours=state.was_sent), self.output):
            state.note_ended(ref, ending)
        if numbers := state.vanished():
            raise SetupError(
                f"{self.calls} has lost or changed {counted(len(numbers), 'line')} that may have "
                f"taken effect, numbered {_ranges(numbers)} when sent. A changed line would run as "
                "a new call, so put them back. You can add and move lines, and change those that "
                "were not sent, or whose error is `safe`. A call that is half done goes on with "
                f"`toolbus dead replay`. {self._how_to_start_afresh}"
            )
        return results

    def _check_caller(self, caller: str) -> None:
        if (owner := self._state.caller) != caller and self._state.has_sent():
            raise SetupError(
                f"This batch was begun by the caller {one_line(owner)}, and you are "
                f"{one_line(caller)}. Its keys belong to that caller, so use a token of theirs."
            )

    def _check_tools(self, listed: Collection[str]) -> None:
        unknown = (each for each in self._state.tools() if each[0] not in listed)
        problems = [
            f"  line {first}: {cell(tool, 128)}. {values.suggestion(tool[:128], listed)}".rstrip()
            for tool, first in itertools.islice(unknown, _MOST_NAMED)
        ]
        if problems:
            head = "Nothing was sent, because `toolbus tools` does not list these for you:"
            raise SetupError("\n".join([head, *problems]))

    def _settle_doubts(self, terms: KeyTerms, results: ResultsFile) -> None:
        state, asked_again, lost = self._state, 0, []
        for line in state.in_doubt():
            if line.first_sent and terms.covers(line.first_sent):
                asked_again += 1
            else:
                lost.append(line.number)
        has_moved = state.scope != terms.scope and state.has_sent()
        if (lost or has_moved) and not self.in_doubt:
            raise SetupError(self._refusal(lost, has_moved))
        for line in map(state.line, lost):
            if self.in_doubt == "skip":
                state.note_ended(line.ref, results.add(line, None, _SKIPPED))
            else:
                state.note_unsent(line.ref)
        if asked_again:
            lines = counted(asked_again, "line")
            echo(f"Asking again, by key, for {lines} with no result in {self.output}.", err=True)

    def _refusal(self, lost: list[int], has_moved: bool) -> str:
        why = "The keys of this batch have expired (`keep_keys`)."
        if has_moved:
            why = (
                f"The bus at {self.remote.url} does not have this batch's keys. It is another bus, "
                "or its broker lost its data or was restored."
            )
        if not lost:
            return f"{why} No line is in doubt. To send the rest there, add `--in-doubt skip`."
        return (
            f"{why} These lines may have run, and have no result in {self.output}: {_ranges(lost)}."
            "\nTo record them as outcome_unknown and go on, add `--in-doubt skip`. If they did not "
            "run, or may run twice, add `--in-doubt send`. If their results are in another file, "
            "give that as --output."
        )

    @property
    def _how_to_start_afresh(self) -> str:
        return f"To send every line as a new batch, delete {self._state_path} and {self.output}."

    def _sum_up(self, tally: Tally, reasons: list[str] | None) -> Tally:
        """`reasons` say why lines were left. None if there were none to send."""
        said = f"{tally}. The results are in {self.output}."
        if not tally.total:
            said = f"{self.calls} has no calls."
        elif reasons is None:
            said = f"This batch has finished, so nothing was sent. {said}"
            said += f"\n{self._how_to_start_afresh}"
        elif tally.left:
            said += " The same command goes on."
        reasons = reasons if reasons and tally.left else []
        for reason in reasons:
            echo(f"Stopped: {one_line(reason)}", err=True)
        facts = {
            "output": str(self.output),
            "stopped": reasons,
            "set_aside": self._name_set_aside(),
        }
        self.remote.show(dataclasses.asdict(tally) | facts, said)
        return tally

    def _name_set_aside(self) -> list[dict[str, object]]:
        """Print the first lines that were left one by one, and return the same for a program."""
        rows = self._state.why_set_aside()
        by_reason: dict[str, list[int]] = {}
        for number, reason in itertools.islice(rows, _MOST_SET_ASIDE):
            by_reason.setdefault(reason, []).append(number)
        for reason, numbers in by_reason.items():
            lines = "lines" if numbers[1:] else "line"
            echo(f"Left {lines} {_ranges(numbers)}: {one_line(reason)}", err=True)
        if more := sum(1 for _ in rows):
            echo(f"Left {more:,} more.", err=True)
        return [{"lines": numbers, "reason": reason} for reason, numbers in by_reason.items()]


def _ranges(numbers: Iterable[int]) -> str:
    """Rising numbers, as in `3, 7-9`."""
    runs: list[list[int]] = []
    for number in numbers:
        if runs and runs[-1][1] == number - 1:
            runs[-1][1] = number
        else:
            runs.append([number, number])
    return ", ".join(str(first) if first == last else f"{first}-{last}" for first, last in runs)
