import time

from toolbus.model.call_ids import new_call_id
from toolbus.model.envelopes import Call, Link
from toolbus.model.outcomes import Hop
from toolbus.model.payload import Payload
from toolbus.model.policy import Policy


def new_call():
    links, now = (Link("write", "0.0.0", Policy()),), time.time()
    return Call(new_call_id(), "write", links, Hop(0, now), Payload(), now + 60, "b", "anonymous")
