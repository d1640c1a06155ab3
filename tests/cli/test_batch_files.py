"""The files of a batch, as people and crashes leave them."""

import contextlib
import json

import pytest

from toolbus.model.batches import KeyTerms
from toolbus.model.errors import SetupError
from toolbus_cli.batch import calls_file
from toolbus_cli.batch.calls_file import BatchCall, read_calls
from toolbus_cli.batch.progress import checking
from toolbus_cli.batch.results_file import ResultsFile

FIRST = '{"tool": "a", "arguments": {"text": "é\u2028\x85", "n": 123456789012345678901234567890}}'
SECOND = '{"name": "b", "id": 7, "key": "k", "arguments": null}'
RESULT = b'{"line":1,"tool":"a","ref":"ours","result":{}}\n'


def read(tmp_path, data):
    (path := tmp_path / "calls.jsonl").write_bytes(data.encode() if type(data) is str else data)
    return list(read_calls(path))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, encoding, end):
    assert read(tmp_path, f"{FIRST}{end} {end}\ufeff{SECOND}".encode(encoding)) == [
        (1, BatchCall("a", {"text": "é\u2028\x85", "n": 123456789012345678901234567890})),
        (3, BatchCall("b", {}, 7, "k")),
    ]


def test_each_bad_line_is_named_with_its_cause(tmp_path):
    causes = {
        b'{"tool": "a",}': "not JSON",
        b'{"tool": "a", "argumnts": {}}': "no key 'argumnts'. Did you mean 'arguments'?",
        b'{"tool": "a", "name": "b"}': 'both "tool" and "name"',
        b'{"arguments": {}}': "names no tool",
        b'{"tool": "a", "arguments": "{}"}': "must be an object",
        b'{"tool": "a", "id": true}': '"id" must be',
        b'{"tool": "a", "key": ""}': '"key" must be',
        b'{"tool": "a", "arguments": {"n": NaN}}': "NaN is no number",
        b'{"tool": "a", "arguments": {"n": 1e999}}': "1e999 is no number",
        b'{"tool": "a", "arguments": {"n": 1, "n": 2}}': "key 'n' twice",
        b'{"tool": "a", "arguments": {"n": "caf\xe9"}}': "not UTF-8",
        b'{"tool": "a", "arguments": {"n": "\\ud800"}}': "half of a \\u pair",
        b'{"tool": "a", "arguments": {"n": %b%b}}' % (b"[" * 200, b"]" * 200): "nests more than",
        b"[" * 100_000: "nests more than",
        b'[{"tool": "a"}]': "an array",
        b"7": "no object",
    }
    with pytest.raises(SetupError) as refusal:
        read(tmp_path, b"\n".join([FIRST.encode(), *causes]))
    head, *named = str(refusal.value).splitlines()
    assert f"{len(causes)} bad lines" in head
    for number, (said, cause) in enumerate(zip(named, causes.values(), strict=True), 2):
        assert said.startswith(f"  line {number}: ") and cause in said


def test_an_indented_array_gets_one_message(tmp_path):
    with pytest.raises(SetupError, match="spreads JSON over several lines"):
        read(tmp_path, json.dumps([{"tool": "a"}] * 3, indent=2))


def test_a_line_over_the_limit_counts_as_one(tmp_path, monkeypatch):
    monkeypatch.setattr(calls_file, "MAX_PAYLOAD", 100)
    with pytest.raises(SetupError, match=r"line 1: it is over the limit.*\n  line 3: it is no"):
        read(tmp_path, f'{{"tool": "a"}}{" " * 1000}x\n{SECOND}\n7\n')


def recovered(path):
    with contextlib.closing(ResultsFile(path)) as results:
        return [ref for ref, _ in results.recover("ours".__eq__)]


@pytest.mark.parametrize("whole", [0, 2])
@pytest.mark.parametrize("tail", [RESULT[:3], RESULT[:-5], b"\0" * 99, RESULT[:20] + b"\0\0}\n"])
def test_a_torn_tail_of_results_is_cut_off(tmp_path, whole, tail):
    (path := tmp_path / "results").write_bytes(RESULT * whole + tail)
    assert recovered(path) == ["ours"] * whole
    assert path.read_bytes() == RESULT * whole


def test_a_last_result_without_its_line_break_counts(tmp_path):
    (path := tmp_path / "results").write_bytes(RESULT[:-1])
    assert recovered(path) == ["ours"] and path.read_bytes() == RESULT


@pytest.mark.parametrize(
    "data", [b"notes", b"\0\0\0 ftyp", RESULT + b"notes\n", RESULT.replace(b"ours", b"theirs")]
)
def test_another_file_is_left_alone(tmp_path, data):
    (path := tmp_path / "results").write_bytes(data)
    with pytest.raises(SetupError, match="is no result of this batch"):
        recovered(path)
    assert path.read_bytes() == data


def test_keys_count_as_kept_for_a_little_less_than_the_shorter_setting():
    then = KeyTerms("bus", 1000, 100)
    assert KeyTerms("bus", 1089, 100).covers(then)
    assert not KeyTerms("bus", 1091, 100).covers(then)
    assert not KeyTerms("bus", 1091, 9999).covers(then)
    assert not KeyTerms("bus", 1050, 10).covers(then)
    assert not KeyTerms("another", 1000, 100).covers(then)


def test_a_long_file_gives_signs_of_life_while_it_is_checked(capsys):
    assert sum(1 for _ in checking(range(100_001), "calls.jsonl")) == 100_001
    assert capsys.readouterr().err.splitlines() == [
        "Checked 50,000 lines of calls.jsonl.",
        "Checked 100,000 lines of calls.jsonl.",
    ]
