"""Sealed params are the same to their readers, to the broker and to another process."""

import json
import pickle
import subprocess
import sys

import msgspec
import pytest
from msgspec.structs import replace

from tests.rig.calls import new_call
from tests.rig.probe import search
from toolbus.model import codec
from toolbus.model.envelopes import Link, call_codec
from toolbus.model.payload import Payload
from toolbus.model.policy import Policy
from toolbus.model.sealed_json import SealedJson
from toolbus.telemetry.masking import Secrets, scrub

JSON = b'{"arguments":{"iban":"DE02120300000000202051"}}'
MARKED = Link("pay", "1.0.0", Policy(sensitive=("iban",)))


def thrice(text):
    """Made at run time, since the probe would find a constant."""
    return text * 3


def marked_call(params=None):
    call = new_call()
    return replace(call, links=(*call.links, MARKED), params=params or Payload(msgspec.Raw(JSON)))


@pytest.mark.parametrize("params", [None, Payload(), Payload(key="pay.1.0a", chunks=2, size=9)])
def test_a_sealed_call_is_stored_as_it_was(params):
    call = marked_call(params)
    before = codec.encode(call)
    assert call.seal() and call.seal()
    assert codec.encode(call) == before and call == call_codec.decode(before)


def test_a_call_without_marks_is_left_alone():
    call = replace(new_call(), params=(params := Payload(msgspec.Raw(JSON))))
    assert not call.seal() and call.params is params


def test_a_child_process_can_open_a_sealed_call():
    (call := marked_call()).seal()
    script = "import pickle, sys; print(bytes(pickle.load(sys.stdin.buffer).params.json).decode())"
    said = subprocess.check_output([sys.executable, "-c", script], input=pickle.dumps(call))
    assert said.strip() == JSON


def test_a_sealed_call_keeps_no_view_of_its_message():
    params = Payload(msgspec.Raw(b'"%b"' % thrice("view").encode()))
    stored = codec.encode(replace(marked_call(params), output_schema=msgspec.Raw(b"{}")))
    call = call_codec.decode(stored)
    call.params = Payload(call.params.json.copy())
    del params, stored
    assert len(search("(view){3}")) == 2
    call.seal()
    assert not search("(view){3}")


def test_masking_keeps_no_sealed_value_however_short():
    secrets = Secrets(
        SealedJson(json.dumps({"pin": thrice("qz"), "token": thrice("zjzj")}).encode()), tuple
    )
    said = scrub(f"pin {thrice('qz')}, {thrice('zjzj')[2:]}!", [secrets])
    assert said == "pin ***, ***!"
    assert not search("(qz){3}|(zj){4}")
