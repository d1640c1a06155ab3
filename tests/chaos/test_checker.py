"""The checker finds each broken promise in a made-up history, and passes its sound twin."""

from dataclasses import replace

import pytest

from tests.chaos.checker import check, tally
from tests.chaos.fairness import MOST, USUAL
from tests.chaos.footprint import Footprint, leftovers
from tests.chaos.history import DEADLINE, Answer, Call, Fault, History, Request, Run
from tests.chaos.schedule import KINDS, plan_faults

SUCCESS = Answer("id", "write", "mine", "digest")
UNKNOWN = Answer("id", "write", "it may have taken effect", "", "outcome_unknown")
DID_NOT_RUN = Answer("id", "write", "it did not run", "", "unavailable")
RAN = Run("mine", "write", "id", pid=1, started=1, ended=2, digest="digest")
CUT_SHORT = replace(RAN, ended=None, digest=None)
REFUSED = replace(RAN, started=0.5, ended=0.5, digest=None, changed_nothing=True)
DROPPED = Request("bridge 0", 0, 2, "dropped")
BRIDGE_KILL = Fault("kill", "bridge 0", 9, 1.9, 3)
PARTITION = Fault("partition", "broker 0", 8, 1, 20)
FULL_DISK = Fault("full-disk", "brokers", 0, 1, 20)
HOARD = Fault("hoard", "bus", 0, 1, 20)
NAMES = [f"{role} {n}" for role in ("broker", "bridge", "worker") for n in range(3)]


def answered(answer=SUCCESS, at=30, sent=0):
    return Request("bridge 0", sent, at, "answered", answer)


def worker(action, began, seconds=1, pid=1):
    return Fault(action, f"worker {pid}", pid, began, began + seconds)


def found(requests, runs=(), faults=(), **call):
    """What the checker says of one call, whether it succeeded or not."""
    history = History([Call("mine", "write", requests=requests, **call)], list(runs), list(faults))
    return {finding.kind for finding in check(history)} - {"few successes"}


def test_a_sound_call_passes():
    assert found([answered()], [RAN]) == set()


def test_an_answer_is_due_by_the_deadline_except_while_its_own_bridge_is_frozen():
    late = [answered(at=DEADLINE + 3)]
    assert found(late, [RAN]) == {"unanswered by the deadline"}
    assert found(late, [RAN], [Fault("freeze", "bridge 1", 9, 5, 10)])
    assert found(late, [RAN], [Fault("freeze", "bridge 0", 9, 5, 6)])
    assert not found(late, [RAN], [Fault("freeze", "bridge 0", 9, 5, 10)])


def test_silence_is_found():
    assert "unanswered by the deadline" in found([Request("bridge 0", 0, 2 * DEADLINE, "silent")])


def test_a_protocol_error_is_no_answer():
    assert "no proper answer" in found([Request("bridge 0", 0, 1, "refused", None, "no such task")])


def test_only_a_killed_bridge_may_drop_a_connection():
    assert found([DROPPED, answered(sent=3)], [RAN]) == {"dropped by a living bridge"}
    assert not found([DROPPED, answered(sent=3)], [RAN], [BRIDGE_KILL])


def test_a_call_outlives_its_bridge():
    task = Request("bridge 0", 0, 1, "working")
    assert found([DROPPED], [], [BRIDGE_KILL]) == {"never answered"}
    assert found([DROPPED], [], [BRIDGE_KILL], keyed=True) == {"never answered"}
    assert found([task, DROPPED], [], [BRIDGE_KILL]) == {"never answered"}
    assert not found([task, DROPPED, answered(sent=3)], [RAN], [BRIDGE_KILL])


def test_a_task_does_not_work_for_ever():
    polls = [Request("bridge 0", at, at, "working") for at in (1, 100)]
    assert found([*polls, answered(at=101, sent=101)], [RAN]) == {"unanswered by the deadline"}


@pytest.mark.parametrize("tool", ["write", "write_or_write"])
def test_a_second_start_is_found_on_any_link(tool):
    first = replace(RAN, tool=tool, started=0.5, digest="first")
    assert found([answered()], [first, RAN]) == {"second start"}


def test_a_repeat_without_a_key_runs_again_only_if_the_answer_had_left_the_bridge():
    runs = [replace(RAN, call_id="first", digest="first"), replace(RAN, started=3, ended=4)]

    def after(ending, faults=(), **call):
        return found([Request("bridge 0", 0, 2, ending), answered(sent=2)], runs, faults, **call)

    assert after("timed out") == after("dropped", [BRIDGE_KILL]) == {"repeat ran again"}
    assert not after("crossed")
    assert after("crossed", legacy=True) == {"repeat ran again"}
    assert not after("crossed", [BRIDGE_KILL], legacy=True)
    assert after("crossed", [HOARD], legacy=True) == {"repeat ran again"}
    assert after("crossed", keyed=True) == {"second start"}


def test_a_repeat_may_hear_that_it_did_not_run_only_if_the_answer_had_left_the_bridge():
    def after(ending, ran_as="first", **call):
        requests = [Request("bridge 0", 0, 2, ending), answered(DID_NOT_RUN, sent=2)]
        return found(requests, [replace(RAN, call_id=ran_as)], **call)

    assert after("timed out") == after("crossed", legacy=True) == {"ran after all"}
    assert after("crossed", ran_as="id") == {"ran after all"}
    assert not after("crossed")


def test_an_error_that_is_not_final_calls_no_write_harmless():
    waiting = Answer("id", "write", "send the same call again", "", "still_running")
    assert not found([answered(waiting)], [RAN])
    assert found([answered(replace(waiting, error="failed"))], [RAN]) == {"ran after all"}


def test_a_fallback_may_be_unavailable_after_a_write_that_changed_nothing():
    told = [answered(Answer("id", "read", "its fallback read is overloaded", "", "unavailable"))]
    assert not found(told, [REFUSED])
    assert found(told, [RAN]) == {"ran after all"}
    assert found(told, [REFUSED, replace(REFUSED, tool="careful_write")]) == {"ran after all"}


def test_a_started_write_finishes_unless_its_worker_is_lost():
    requests = [Request("bridge 0", 0, 2, "timed out"), answered(UNKNOWN, sent=2)]
    assert "write cut short" in found(requests, [CUT_SHORT])
    assert "write cut short" in found(requests, [CUT_SHORT], [worker("kill", 2, pid=2)])
    assert not found(requests, [CUT_SHORT], [worker("kill", 2)])


def test_a_start_may_follow_one_that_was_harmless():
    assert not found([answered()], [REFUSED, RAN])
    assert not found([answered()], [replace(CUT_SHORT, tool="read_or_write", started=0.5), RAN])


@pytest.mark.parametrize(
    ("answer", "run"),
    [
        (DID_NOT_RUN, RAN),
        (DID_NOT_RUN, replace(RAN, started=40)),
        (replace(DID_NOT_RUN, error="rate_limit"), replace(RAN, tool="read")),
        (replace(DID_NOT_RUN, text="try later"), REFUSED),
        (replace(DID_NOT_RUN, text="a repeat would do no harm", error="timeout"), RAN),
    ],
)
def test_a_run_may_not_be_denied(answer, run):
    assert found([answered(answer)], [run]) == {"ran after all"}
    assert not found([answered(answer)])


def test_a_key_is_free_again_only_if_its_call_did_not_run():
    denial = replace(DID_NOT_RUN, call_id="another")
    assert not found([answered(denial, at=0.5), answered(sent=0.6)], [RAN], keyed=True)
    assert found([answered(), answered(denial, 41, 40)], [RAN], keyed=True) == {"ran after all"}


def test_another_callers_answer_is_found():
    theirs = replace(RAN, token="theirs", digest="theirs")
    assert found([answered(replace(SUCCESS, digest="theirs"))], [RAN, theirs]) == {"wrong answer"}


def test_a_repeat_gets_the_same_outcome():
    requests = [answered(), answered(UNKNOWN)]
    assert found(requests, [RAN], [worker("kill", 2)], keyed=True) == {"repeats disagree"}


def test_an_outcome_is_kept_unless_it_came_while_others_had_filled_the_broker():
    def findings(*faults):
        return found([answered(), answered(UNKNOWN)], [RAN], faults, keyed=True)

    just_after, slow = replace(FULL_DISK, began=3), worker("slow-link", 0, seconds=10)
    assert not findings(FULL_DISK) and not findings(just_after, slow)
    assert findings(HOARD) == findings(just_after) != set()
    assert findings(just_after, replace(slow, pid=2))
    assert findings(replace(FULL_DISK, began=5), slow)


def test_a_repeat_that_cannot_reach_the_broker_speaks_only_for_itself():
    away = replace(DID_NOT_RUN, call_id="repeat", text="because the broker is away; it did not run")
    requests, hole = [DROPPED, answered(away, sent=3)], Fault("black-hole", "bridge 0", 9, 3, 40)
    assert not found(requests, [RAN], [BRIDGE_KILL, hole])
    assert found(requests, [RAN], [BRIDGE_KILL]) == {"ran after all"}
    own = replace(RAN, call_id="repeat")
    assert found(requests, [own], [BRIDGE_KILL, hole]) == {"ran after all"}


def test_an_outcome_goes_unheard_only_if_an_outage_lasts_from_its_end_to_the_deadline():
    unheard = replace(UNKNOWN, text=f"gave no answer by the deadline; {UNKNOWN.text}")

    def findings(began, ended, answer=unheard):
        outage = replace(PARTITION, began=began, ended=ended)
        return found([answered(), answered(answer, DEADLINE)], [RAN], [outage], keyed=True)

    both = {"repeats disagree", "unexplained unknown"}
    assert not findings(1, DEADLINE)
    assert findings(1, 40) == findings(10, DEADLINE) == findings(1, DEADLINE, UNKNOWN) == both


def test_only_an_outage_of_its_own_bridge_may_keep_a_repeat_from_its_call():
    def findings(fault, answer):
        return found([answered(), answered(answer, 21, sent=20)], [RAN], [fault], keyed=True)

    blind = replace(UNKNOWN, text=f"could not look up its idempotency key; {UNKNOWN.text}")
    hole, both = (
        Fault("black-hole", "bridge 0", 9, 5, 25),
        {"repeats disagree", "unexplained unknown"},
    )
    assert findings(hole, blind) == findings(replace(FULL_DISK, began=5), blind) == set()
    assert findings(hole, UNKNOWN) == both
    for other in (replace(hole, target="bridge 1"), replace(hole, ended=6), HOARD):
        assert findings(other, blind) == both


@pytest.mark.parametrize(
    ("runs", "faults"),
    [
        ([CUT_SHORT], [worker("kill", 2)]),
        ([CUT_SHORT], [worker("freeze", 2, seconds=14)]),
        ([RAN], [Fault("freeze", "broker 0", 9, 1, 8), worker("kill", 7)]),
        ([], [worker("kill", 2, pid=2)]),
        ([RAN], [worker("black-hole", 1.5, seconds=14)]),
        ([RAN], [PARTITION, worker("black-hole", 1.5, seconds=6)]),
        ([RAN], [FULL_DISK, worker("kill", 10)]),
    ],
)
def test_losing_its_worker_explains_an_unknown_outcome(runs, faults):
    assert not found([answered(UNKNOWN)], runs, faults)


@pytest.mark.parametrize(
    ("runs", "faults"),
    [
        ([CUT_SHORT], []),
        ([CUT_SHORT], [worker("kill", 2, pid=2)]),
        ([CUT_SHORT], [worker("freeze", 2, seconds=7)]),
        ([CUT_SHORT], [worker("kill", 31)]),
        ([RAN], [worker("kill", 10)]),
        ([], [worker("kill", -5)]),
        ([], [Fault("kill", "broker 0", 9, 2, 20), BRIDGE_KILL]),
        ([RAN], [worker("black-hole", 1.5, seconds=6)]),
        ([RAN], [worker("black-hole", 1.5, seconds=14, pid=2)]),
        ([RAN], [worker("black-hole", 10, seconds=14)]),
        ([], [worker("slow-link", 0.5, seconds=20)]),
        ([], [Fault("black-hole", "bridge 0", 9, 1, 20)]),
        ([], [PARTITION, FULL_DISK, HOARD]),
    ],
)
def test_nothing_else_does(runs, faults):
    assert found([answered(UNKNOWN)], runs, faults) - {"write cut short"} == {"unexplained unknown"}


def paced(*times, faults=(), tool="paced_write"):
    runs = [Run(f"call-{n}", tool, "id", 1, at) for n, at in enumerate(times)]
    return {finding.kind for finding in check(History([], runs, list(faults)))}


def test_a_rate_allows_one_late_turn_but_no_drift():
    assert not paced(0.09, 0.125, 0.25, 0.375)
    assert paced(0.11, 0.125) == {"rate exceeded"}
    assert paced(*(n * 0.12 for n in range(30))) == {"rate exceeded"}


def test_a_shared_limit_allows_its_burst():
    assert not paced(0, 0, 0, tool="paced_read")
    assert paced(0, 0, 0, 0, 0, tool="paced_read") == {"rate exceeded"}


def test_a_freeze_excuses_one_start():
    freeze = [worker("freeze", 0, seconds=5)]
    assert not paced(5.001, 5.002, faults=freeze)
    assert paced(5.001, 5.002, 5.003, faults=freeze) == {"rate exceeded"}


def test_giving_up_is_no_way_to_pass():
    history = History([Call("mine", "write", requests=[answered(DID_NOT_RUN)])], [], [])
    assert [finding.kind for finding in check(history)] == ["few successes"]
    assert tally(history) == {"success": 0, "outcome_unknown": 0, "unavailable": 1}


IDLE = Footprint(1000, {"calls": 0, "catalog": 18, "dead": 0}, 13, [], {"worker 0": 40 << 20})


@pytest.mark.parametrize(
    "change",
    [
        {"messages": IDLE.messages | {"calls": 1}},
        {"messages": IDLE.messages | {"catalog": 19}},
        {"messages": IDLE.messages | {"dead": 1}},
        {"consumers": 20},
        {"payload_expiries": [900]},
        {"payload_expiries": [90_000]},
        {"memory": {"worker 0": 80 << 20}},
    ],
)
def test_what_is_left_over_is_found(change):
    assert not leftovers(IDLE, IDLE, History([], [], []))
    assert len(leftovers(IDLE, replace(IDLE, **change), History([], [], []))) == 1


def test_a_seed_fixes_the_schedule_and_spares_the_survivors():
    planned = plan_faults(1, 100, NAMES, {"worker 0"})
    assert planned == plan_faults(1, 100, NAMES, {"worker 0"})
    assert planned != plan_faults(2, 100, NAMES, {"worker 0"})
    suffered = {fault.action for fault in planned if fault.target == "worker 0"}
    assert "freeze" in suffered
    assert not {"kill", "aimed-kill"} & suffered
    assert len({(fault.action, fault.target.split()[0]) for fault in planned}) == 15


def test_a_short_run_meets_every_kind_and_only_those_that_are_chosen():
    assert {fault.action for fault in plan_faults(1, 16, NAMES, set())} == set(KINDS)
    chosen = ["flood", "partition"]
    assert {fault.action for fault in plan_faults(1, 9, NAMES, set(), chosen)} == set(chosen)
    assert "partition" not in {fault.action for fault in plan_faults(1, 99, NAMES[2:], set())}


@pytest.mark.parametrize("seed", range(1, 11))
def test_no_link_is_cut_while_the_only_broker_is_dead(seed):
    planned = plan_faults(seed, 100, NAMES[2:], set())
    kills = [f for f in planned if f.action == "kill" and f.target.startswith("broker")]
    cuts = [fault.at for fault in planned if fault.action == "black-hole"]
    assert kills and cuts
    assert not any(kill.at < at < kill.at + kill.seconds for kill in kills for at in cuts)


def flooded(overtaken, faults=(), last=SUCCESS, every=1):
    """200 calls arrive at once, and one starts every so often. Five quiet ones come among them.

    Each waits for the starts that `overtaken` gives, and the last may be refused instead.
    """
    calls, runs = [], []

    def add(caller, sent, started, answer=SUCCESS):
        token = f"{caller}-{len(calls)}"
        answer = replace(answer, served_by="crowded_read")
        requests = [answered(answer, at=started, sent=sent)]
        calls.append(Call(token, "crowded_read", caller=caller, requests=requests))
        if not answer.error:
            runs.append(Run(token, "crowded_read", "id", 1, started, started, digest="digest"))

    for number in range(200):
        add("flood", 0, 0.05 * number * every + 0.01)
    for number, count in enumerate(overtaken, 1):
        add("quiet", number / 2, number / 2 + 0.05 * count, last if number == 5 else SUCCESS)
    history = History(calls, runs, [Fault("flood", "bus", 0, 0, 60), *faults])
    return {finding.kind for finding in check(history)} - {"unanswered by the deadline"}


def test_a_quiet_caller_waits_for_few_of_a_floods_calls():
    assert not flooded([1, 2, 1, MOST - 1, 2])
    assert flooded([1, 2, 1, MOST + 1, 2]) == {"crowded out"}
    assert flooded([USUAL + 1] * 5) == {"crowded out"}
    assert flooded([1] * 5, last=DID_NOT_RUN) == {"crowded out"}


def test_another_fault_excuses_only_the_starts_that_it_can_have_caused():
    waits = [1, 1, 1, 1, 100]
    assert not flooded(waits, [worker("freeze", 3)])
    assert flooded(waits, [worker("freeze", 6)]) == {"crowded out"}
    assert flooded(waits, [worker("freeze", -10)]) == {"crowded out"}


def test_a_flood_gets_what_the_quiet_caller_leaves():
    assert flooded([1] * 5, every=10) == {"capacity unused"}


def test_a_flood_that_nobody_was_seen_to_meet_proves_nothing():
    assert flooded([1] * 5, [worker("freeze", 0, seconds=5)]) == {"fault did not bite"}


def test_a_kind_of_fault_must_mostly_bite():
    idle = replace(PARTITION, bit=False)
    assert found([answered()], [RAN], [idle, idle, PARTITION]) == {"fault did not bite"}
    assert not found([answered()], [RAN], [idle, PARTITION])


def test_a_black_hole_does_not_stop_a_write():
    hole = worker("black-hole", 1.5, seconds=14)
    assert found([answered(UNKNOWN)], [CUT_SHORT], [hole]) == {"write cut short"}


@pytest.mark.parametrize("fault", [FULL_DISK, HOARD, PARTITION, worker("black-hole", 0, 20)])
def test_no_fault_excuses_a_false_refusal(fault):
    assert found([answered(DID_NOT_RUN)], [RAN], [fault]) == {"ran after all"}


def test_only_a_foreign_stream_excuses_refusals_and_only_for_a_while():
    def refused(fault, sent):
        call = Call("mine", "write", requests=[answered(DID_NOT_RUN, sent + 1, sent)])
        return [finding.kind for finding in check(History([call], [], [fault]))]

    assert not refused(FULL_DISK, 5)
    assert refused(FULL_DISK, 40) == refused(HOARD, 5) == ["few successes"]
