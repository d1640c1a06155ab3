"""What a run prints, and what it keeps so that a finding can be explained afterwards."""

import statistics
from collections import Counter, defaultdict
from datetime import datetime

import msgspec

from tests.chaos.checker import repeats, tally
from tests.chaos.fairness import floods
from tests.chaos.history import AIMS, CALLERS, MIXED, ORDER

_SHOWN, _TOLD = 8, 40
"""How many findings of each kind are printed, and kept with their call's story."""


def figures(history):
    kinds = defaultdict(list)
    for fault in history.faults:
        role = f"{fault.target.split()[0]} " if fault.pid else ""
        kinds[role + "aimed-" * fault.is_aimed + fault.action].append(fault.bit)
    counted = (
        f"{len(bit)} {kind}" + f" ({sum(bit)} bit)" * (not all(bit))
        for kind, bit in sorted(kinds.items())
    )
    yield f"faults: {', '.join(counted)}"
    yield f"calls: {listed(tally(history))}"
    for caller in CALLERS:
        results = Counter(call.result for call in history.calls if call.caller == caller)
        if results and caller != MIXED:
            yield f"calls of {caller}, besides: {listed(results)}"
    orders = [call for call in history.calls if call.tool == ORDER]
    if results := Counter(call.result for call in orders if call.caller == MIXED):
        yield f"orders among the calls: {listed(results)}"
    for aim in AIMS:
        if results := Counter(call.result for call in orders if call.aim == aim):
            yield f"orders killed {aim}: {listed(results)}"
    yield f"sent again without a key: {repeats(history)}"
    if waits := [wait for flood in floods(history) for wait in flood.waits]:
        backlog = statistics.median(wait.backlog for wait in waits)
        overtaken = [wait.overtaken for wait in waits]
        yield (
            f"floods: {len(waits)} quiet calls met a median of {backlog:g} waiting ones, of which "
            f"{statistics.median(overtaken):g} started first, and at most {max(overtaken)}"
        )


def listed(counts):
    return ", ".join(f"{count} {what}" for what, count in counts.most_common())


def _by_kind(findings):
    by_kind = defaultdict(list)
    for kind, detail in findings:
        by_kind[kind].append(detail)
    return by_kind.items()


def show(findings):
    for kind, details in _by_kind(findings):
        print(f"  FOUND {kind}: {len(details)}", *details[:_SHOWN], sep="\n    ")


def keep_history(folder, history, fleet):
    (folder / "history.json").write_bytes(msgspec.json.encode(history))
    logs = (f"{name} logs to {each._log_path}" for name, each in fleet.processes.items())
    lines = [*logs, *(f"{_clock(fault.began)} {_fault(fault)}" for fault in history.faults)]
    (folder / "faults.txt").write_text("\n".join([*lines, ""]))


def keep_findings(folder, history, findings):
    calls, runs = {call.token: call for call in history.calls}, defaultdict(list)
    for run in history.runs:
        runs[run.token].append(run)
    with (folder / "findings.txt").open("a") as file:
        for kind, details in _by_kind(findings):
            for number, detail in enumerate(details):
                print(f"{kind}: {detail}", file=file)
                if number < _TOLD and (call := calls.get(detail.split()[0])):
                    story = _story(call, runs[call.token], history.faults)
                    print(*(f"    {line}" for line in story), sep="\n", file=file)


def _story(call, runs, faults):
    """The call's requests and runs, and the faults around them, by the clock of the logs."""
    events = []
    for request in call.requests:
        said = request.detail
        if answer := request.answer:
            said = f"{answer.call_id} {answer.error or 'success'}: {answer.text[:300]}"
        until = _clock(request.ended)
        events.append((request.sent, f"asked {request.bridge}; {until} {request.ending} {said}"))
    for run in runs:
        end = f"ended {_clock(run.ended)}" if run.ended else "never ended"
        end += ", changed nothing" * run.changed_nothing
        events.append((run.started, f"{run.tool} ran as {run.call_id} in process {run.pid}; {end}"))
    if call.requests:
        near = (f for f in faults if f.began <= call.ended and f.ended >= call.sent - 15)
        events += [(fault.began, _fault(fault)) for fault in near]
    yield str({key: value for key, value in vars(call).items() if value and key != "requests"})
    yield from (f"{_clock(at)} {what}" for at, what in sorted(events))


def _fault(fault):
    process = f" (process {fault.pid})" if fault.pid else ""
    return f"{fault.action.upper()} of {fault.target}{process} until {_clock(fault.ended)}"


def _clock(at):
    return datetime.fromtimestamp(at).time().isoformat("milliseconds")
