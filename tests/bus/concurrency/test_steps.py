from types import SimpleNamespace

import pytest

from toolbus.concurrency.steps import chain, chain_by_traits, only_for, only_if


def step(name, **changes):
    async def run(log, below, work):
        log.append(name)
        vars(work).update(changes)
        return await below(work)

    return run


async def last(work):
    return work.kind


async def test_work_meets_the_steps_of_its_kind_as_it_was_at_the_first_that_asks():
    log, asked = [], []

    def is_large(kind):
        asked.append(kind)
        return kind == "large"

    steps = [
        only_if(lambda work: work.kind == "growing")(step("grow", kind="large")),
        only_for(is_large)(step("shrink", kind="small")),
        step("always"),
        only_for(lambda kind: kind == "small")(step("small")),
        only_for(lambda kind: kind == "large")(only_if(lambda work: work.is_odd)(step("odd"))),
    ]
    run = chain_by_traits(steps, last, {"log": log}, lambda work: work.kind)

    async def met(kind, is_odd=False):
        log.clear()
        assert await run(SimpleNamespace(kind=kind, is_odd=is_odd)) == "small"
        return log

    assert await met("small", is_odd=True) == ["always", "small"]
    assert await met("large") == ["shrink", "always"]
    assert await met("growing", is_odd=True) == ["grow", "shrink", "always", "odd"]
    assert asked == ["small", "large"]


def test_a_chain_without_traits_refuses_a_step_that_asks_for_some():
    with pytest.raises(TypeError, match="cannot use only_for"):
        chain([only_for(bool)(step("some"))], last, {"log": []})
