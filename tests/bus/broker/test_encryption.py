"""Keys: how they are read, rotated and missed."""

import base64
import itertools
from functools import partial

import pytest

from tests.rig import SCRIPTED_BUG, error_kind, expect_traceback, info, text, wait_for
from toolbus.broker import cipher
from toolbus.broker.cipher import PLAIN, Cipher, DamagedError, MissingKeyError
from toolbus.config.config_file import Config
from toolbus.model.errors import SetupError

OLD, NEW = (bytes([number]) * 32 for number in (1, 2))
DATA = b'{"word":"open sesame"}'


def test_sealed_bytes_differ_each_time_and_open_only_whole_and_in_their_place():
    ours = Cipher([OLD])
    sealed = ours.seal(DATA, "here")
    assert b"sesame" not in sealed and sealed[-30:] != ours.seal(DATA, "here")[-30:]
    assert Cipher([OLD]).open(sealed, "here") == DATA
    with pytest.raises(DamagedError):
        ours.open(sealed, "there")
    for at in range(1, len(sealed)):
        for damaged in (sealed[:at], sealed[:at] + bytes([sealed[at] ^ 1]) + sealed[at + 1 :]):
            with pytest.raises((DamagedError, MissingKeyError)):
                ours.open(damaged, "here")


def test_a_derived_key_seals_only_so_many_messages(monkeypatch):
    monkeypatch.setattr(cipher, "SEALS_PER_SALT", 2)
    ours = Cipher([OLD])
    sealed = [ours.seal(DATA, "here") for _ in range(6)]
    assert len({each[:24] for each in sealed}) == 3
    assert {ours.open(each, "here") for each in sealed} == {DATA}


@pytest.mark.parametrize(("old", "new"), [(OLD, NEW), (None, NEW), (OLD, None)])
def test_neighbouring_steps_of_a_rotation_read_each_other(old, new):
    steps = [Cipher(keys) for keys in ([old], [old, new], [new, old], [new])]
    for one, other in itertools.pairwise(steps):
        assert one.open(other.seal(DATA, "x"), "x") == other.open(one.seal(DATA, "x"), "x") == DATA
    with pytest.raises(MissingKeyError, match=r"\[encryption\] keys"):
        steps[-1].open(steps[0].seal(DATA, "x"), "x")


def of(**section):
    return Cipher.of(Config(sections={"encryption": section}))


def test_keys_are_base64_or_hex():
    sealed = of(keys=base64.b64encode(OLD).decode() + "\n").seal(DATA, "x")
    assert of(keys=["none", OLD.hex()]).open(sealed, "x") == DATA
    assert sealed != DATA == of(keys=["none", OLD.hex()]).seal(DATA, "x") == PLAIN.seal(DATA, "x")


@pytest.mark.parametrize(
    ("section", "words"),
    [
        ({}, "at least one key"),
        ({"keys": []}, "at least one key"),
        ({"keys": [""]}, "key 1 must be 32 bytes"),
        ({"keys": [OLD.hex(), "hunter2 \u00e4"]}, "key 2 must be 32 bytes"),
        ({"keys": [{"a": "hunter2"}]}, "key 1 must be 32 bytes"),
        ({"key": "hunter2"}, "Did you mean 'keys'"),
        ({"keys": ["${NO_SUCH_KEY}"]}, "NO_SUCH_KEY is not set"),
    ],
)
def test_a_bad_key_is_refused_and_not_quoted(section, words):
    with pytest.raises(SetupError, match=words) as refusal:
        of(**section)
    assert "hunter2" not in str(refusal.value) and OLD.hex() not in str(refusal.value)


def having(rig, *keys):
    keys = [key.hex() if key else "none" for key in keys]
    return "--config", rig.write(f"{len(rig.processes)}.toml", f"[encryption]\nkeys = {keys}")


async def test_a_worker_without_the_key_says_so_and_leaves_the_call_for_another(rig):
    env = {"TOOLS": "write"}
    behind = rig.worker("scripted.py", *having(rig, OLD), env=env)
    bridge = await rig.bridge(*having(rig, NEW, OLD)).offers("write")
    calling = bridge.begin("write", {"tag": "waits"})
    await behind.logged("Left a call")
    assert "is encrypted with key" in behind.log and not rig.journal()
    await behind.stop()
    rig.worker("scripted.py", *having(rig, OLD, NEW), env=env)
    assert text(await calling) == "write did waits"
    assert len(rig.journal(event="start")) == 1


async def test_what_was_stored_before_encryption_is_kept_and_never_taken_for_absent(rig):
    expect_traceback(SCRIPTED_BUG)
    rig.worker("scripted.py", *having(rig, None, NEW), env={"TOOLS": "write"})
    bridges = [rig.bridge(), rig.bridge(*having(rig, NEW)), rig.bridge(*having(rig, NEW, None))]
    plain, strict, lenient = [await each.offers("write") for each in bridges]
    keyed = ("write", {"tag": "once"})
    meta = {"toolbus/idempotency-key": "k"}
    first = await plain.call(*keyed, meta)
    failed = await plain.call("write", {"tag": "letter", "script": {"write": ["bug"]}})
    letter = f"/admin/dead/{info(failed)['id']}"

    unread = await strict.call(*keyed, meta | {"toolbus/deadline-seconds": 1})
    assert error_kind(unread) == "outcome_unknown"
    await strict.logged('it is not encrypted, and [encryption] keys does not list "none"')
    assert "it is not encrypted" in (await strict.get(letter)).json()["error"]

    assert info(await lenient.call(*keyed, meta))["id"] == info(first)["id"]
    assert (await lenient.get(letter)).json()["arguments"]["tag"] == "letter"
    assert len(rig.journal(tag="once", event="start")) == 1


async def test_a_record_that_cannot_be_read_hides_no_other(rig):
    expect_traceback(SCRIPTED_BUG)

    def bridge(name, *keys):
        keys = [key.hex() for key in keys]
        toml = f"[encryption]\nkeys = {keys}\n[tools.risky]\nrisk = 3"
        return rig.bridge("--config", rig.write(name, toml))

    async def has_letter(bridge, call_id):
        return (await bridge.get(f"/admin/dead/{call_id}")).is_success

    rig.worker("scripted.py", *having(rig, OLD), env={"TOOLS": "old risky"})
    rig.worker("scripted.py", *having(rig, NEW), env={"TOOLS": "new"})
    behind, ahead = bridge("behind.toml", OLD), bridge("ahead.toml", NEW, OLD)
    for each, tag in [(ahead, "new"), (behind, "old")]:
        await each.offers(tag, "risky")
        assert error_kind(await each.call("risky", {"tag": tag})) == "permission"
        failed = await each.call(tag, {"tag": tag, "script": {tag: ["bug"]}})
        await wait_for(partial(has_letter, each, info(failed)["id"]))

    for command, shown in [("dead", info(failed)["id"]), ("approvals", '"tag": "old"')]:
        status, out, err = await rig.run(command, "list", "--url", behind.base)
        assert status == 0 and shown in out
        assert "Left out 1 that this bridge cannot read: it is encrypted with key" in err
    oldest = (await ahead.get("/admin/approvals?limit=1")).json()
    assert [each["arguments"] for each in oldest.pop("approvals")] == [{"tag": "new"}]
    assert oldest == {"total": 2, "more": True}
