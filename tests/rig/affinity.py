from tests.rig.clients import info


def is_told(result):
    """Whether a tool's result says that its caller's state is gone, to models and to programs."""
    in_words = "state that it kept for you is gone" in result["content"][-1]["text"]
    assert in_words == info(result).get("state_lost", False), result
    return in_words
