"""What `redact` and `replace` leave of a result."""

import json
import re

import pytest

from tests.rig import ROOT
from toolbus_bridge import ToolResult

NUMBER = r"\b\d{3}-\d\d-\d{4}\b"
(MAIL,) = re.findall(r'redact\(r"(.+?)",', (ROOT / "examples/hooks/redaction.py").read_text())
DATA = {"salary": 90000}


def test_redact_reaches_keys_numbers_and_resources_and_spares_binary_data():
    image = {"type": "image", "data": "4111", "mimeType": "image/png"}
    page = {"type": "resource", "resource": {"uri": "card://4111", "text": "No. 4111"}}
    structured = {"4111": 1, "4222": [4111, 7, True, None]}
    result = ToolResult().replace(content=[image, page], structured=structured).redact(r"4\d+", "#")
    assert result.structured == {"#": 1, "# 1": ["#", 7, True, None]}
    assert result.content == [image, page | {"resource": {"uri": "card://#", "text": "No. #"}}]
    assert ToolResult("Kim").redact(str.lower).text == "kim"


@pytest.mark.parametrize(
    ("pattern", "given", "left"),
    [
        (NUMBER, r'{"a": "Numbers:\n123-45-6789"}', r'{"a": "Numbers:\n#"}'),
        (MAIL, r'["To:\nkim@example.com", "jos\u00e9@example.com"]', r'["To:\n#", "#"]'),
        (NUMBER, r'{"a": "\t123-45-6789", "a": 1}', r'{"a": "\t#", "a": 1}'),
        (NUMBER, r'["[\"\\n123-45-6789\"]"]', r'["[\"\\n#\"]"]'),
        (NUMBER, r'["\n123-45-6789"] and "more', r'["\n#"] and "more'),
        (
            MAIL,
            r'[1.10, 1e400, 0.12345678901234567890123, "k@x.de"]',
            '[1.10, 1e400, 0.12345678901234567890123, "#"]',
        ),
        (r"\d{4}", r'{"it\u2019s": 4111}', r'{"it\u2019s": "#"}'),
        (r'(?<="pin": ")[^"]+', '{"pin": "1234"}', '{"pin": "#"}'),
        (MAIL, r"[INFO] C:\kim@example.com", r"[INFO] C:\#"),
        (NUMBER, r'ship failed ({"a": "\n123-45-6789"})', r'ship failed ({"a": "\n#"})'),
        (r"\d+", r'See "C:\new" or D:\7', r'See "C:\new" or D:\#'),
        (r"\d+", "[INFO] 7", "[INFO] #"),
    ],
)
def test_redact_reads_json_as_its_reader_would(pattern, given, left):
    assert ToolResult(given).redact(pattern, "#").text == left


@pytest.mark.parametrize("piece", ["0123abcd", "a@", "a.", "a@b-", '\\"'])
def test_the_examples_pattern_gets_through_a_long_text(piece):
    """A pattern or a scan whose time grew with the square would not end."""
    long = "[" + piece * (1_000_000 // len(piece))
    result = ToolResult(f"{long} a@x.de+b@y.de, {'c' * 70}@z.de.").redact(MAIL, "#")
    assert result.text == f"{long} #, #."


@pytest.mark.parametrize("text", ["", "OK", json.dumps(DATA)])
def test_new_content_drops_the_structured_part(text):
    result = ToolResult(text, structured=DATA)
    assert result.replace(text="OK, but withheld.").structured is None
    assert result.replace(content=[]).structured is None
    assert result.replace(text="Withheld.", structured=DATA).structured == DATA
    assert result.replace(is_error=True).structured == DATA


@pytest.mark.parametrize("text", ["", json.dumps(DATA, indent=2)])
def test_adding_to_a_result_keeps_the_structured_part(text):
    result = ToolResult(text, structured=DATA)
    for _ in range(2):
        result = result.replace(text=f"Note:\n{result.text}\nChecked.")
    assert result.structured == DATA
    result, block = ToolResult("OK", structured=DATA), {"type": "text", "text": "Checked."}
    assert result.replace(content=[*result.content, block]).structured == DATA


def test_a_copy_of_the_text_follows_it():
    assert ToolResult("old", structured="old").replace(text="new").structured == "new"
    wrapped = ToolResult("old", structured={"result": "old"})
    assert wrapped.replace(text="new").structured == {"result": "new"}
