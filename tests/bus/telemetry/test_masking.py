"""Which values are masked, and the forms in which they are recognised in a text."""

import base64
import json
from urllib.parse import quote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from toolbus.telemetry.masking import LEFT_OUT, MAX_VALUES, WITHHELD, masked, scrubbed
from toolbus.text.sensitive import marked_in

SECRET = "k7Qp'Zx\"9\\w\u00e4 /+Lm2vR8t\nYb4"
KNOWN = """password PASSWORD db_passwd newPassword2 password_confirmation api_key apiKey X-Api-Key
    api_keys authorization Proxy-Authorization access_token token GITHUB_TOKEN client_secret auth
    aws_secret_access_key private_key Set-Cookie credentials connectionString card_number pin
    DB_PASS smtpPass credit_card security_code AccountKey seed_phrase recovery_phrase mnemonic"""
ORDINARY = """max_tokens tokens page_token nextPageToken progressToken author keyword key sort_key
    token_count tokenizer secretary secret_name public_key passenger compass shipping oauth_url
    bypass first_pass signature phrase"""


def test_well_known_names_are_masked_at_any_depth_and_others_are_not():
    fields = dict.fromkeys(f"{KNOWN} {ORDINARY}".split(), "x")
    expected = fields | dict.fromkeys(KNOWN.split(), "***")
    assert masked({"a": [{"b": fields}]}) == {"a": [{"b": expected}]}
    assert set(fields.values()) == {"x"}


@pytest.mark.parametrize(
    ("value", "marked", "expected"),
    [
        ({"homeAddress": {"street": "x"}}, ["home_address"], {"homeAddress": "***"}),
        ({"card": {"number": 4, "to": 1}}, ["card.number"], {"card": {"number": "***", "to": 1}}),
        ({"ask_password": True, "token": None}, [], {"ask_password": True, "token": None}),
        ([{"name": "Cookie", "value": "x"}], [], [{"name": "Cookie", "value": "***"}]),
        ("see pg://ann:p@ss:1@db:5/x?a=b", [], "see pg://ann:***@db:5/x?a=b"),
        ("https://h/#access_token=x&state=y", [], "https://h/#access_token=***&state=y"),
        ("https://h:8/a@b?page=2&api_key=x#top", [], "https://h:8/a@b?page=2&api_key=***#top"),
        ("https://h/o?X-Amz-Signature=x&se=1", [], "https://h/o?X-Amz-Signature=***&se=1"),
        ("https://h/o?sp=r&sig=x", [], "https://h/o?sp=r&sig=***"),
        (f"https://h/?key={'k' * 39}&key=name", [], "https://h/?key=***&key=name"),
        (f"https://{'t' * 40}@h/a ssh://git@h/a", [], "https://***@h/a ssh://git@h/a"),
        ([{"Name": "DB_PASSWORD", "Value": "x"}], [], [{"Name": "DB_PASSWORD", "Value": "***"}]),
        (["API_KEY=x ./deploy", "TZ=UTC"], [], ["API_KEY=*** ./deploy", "TZ=UTC"]),
        ("Authorization: Basic eDp5", [], "Authorization: Basic ***"),
        ("DSN=pg://a:b@h;rm x", [], "DSN=***;rm x"),
        ('{"a": {"iban": "x"}, "b": 1}', ["iban"], '{"a":{"iban":"***"},"b":1}'),
        (['{"a":  1}', '{"token": '], [], ['{"a":  1}', '{"token": ']),
        (f"curl -H 'A: Bearer {'t' * 20}' h", [], "curl -H 'A: Bearer ***' h"),
        ("Bearer of bad news", [], "Bearer of bad news"),
    ],
)
def test_marked_fields_and_urls(value, marked, expected):
    assert masked(value, marked) == expected


@pytest.mark.parametrize("given", ['{"password": "%s"}', "TOKEN=%s", "curl -H 'A: Bearer %s'"])
def test_a_value_inside_a_string_is_found_in_a_text(given):
    secret = "k7QpZx9wLm2vR8tYb4"
    assert scrubbed(f"<{secret}> was refused", {"body": given % secret}) == "<***> was refused"


def test_huge_and_deep_input_is_left_out_and_never_shown():
    deep = {"password": "hunter2-hunter2"}
    for _ in range(5000):
        deep = [deep]
    assert json.dumps(masked(deep)).strip("[]") == json.dumps(LEFT_OUT)
    assert scrubbed("got hunter2-hunter2", deep) == "got ***"
    wide = masked([0] * 3 * MAX_VALUES)
    assert len(wide) <= MAX_VALUES + 1 and wide[-1] == LEFT_OUT
    assert masked("://a:b" * 2 * MAX_VALUES) == LEFT_OUT
    assert scrubbed("any text", {"password": "x" * 5_000_000}) == WITHHELD


@pytest.mark.parametrize(
    "form",
    [SECRET, SECRET[:9], SECRET[5:20], json.dumps(SECRET)[1:-1], repr(SECRET)[1:-1], quote(SECRET)],
)
def test_a_value_is_found_whole_cut_and_escaped(form):
    assert scrubbed(f"<{form}> was refused", {"a": [{"b": SECRET}]}, ["a"]) == "<***> was refused"


@pytest.mark.parametrize("user", ["a", "ab", "abc"])
def test_a_value_is_found_in_a_basic_header(user):
    header = base64.b64encode(f"{user}:{SECRET}".encode()).decode()
    assert header.startswith(scrubbed(header, {"password": SECRET}).removesuffix("***"))
    assert len(scrubbed(header, {"password": SECRET})) <= len("12345678***")


def test_short_values_numbers_and_the_middle_of_a_long_value():
    arguments = {"pin": 4711, "cvv": "12", "token": "", "url": "ftp://ann:p%40ss@host"}
    assert scrubbed("4711 12 3120 p@ss ann", arguments) == "*** *** 3120 *** ann"
    long = "".join(map(str, range(100_000)))
    assert scrubbed(f"<{long[80_000:80_400]}>", {"secret": long}) == "<***>"
    assert scrubbed("at redis://:own-secret@cache", {}) == "at redis://:***@cache"


@settings(max_examples=60, deadline=None)
@given(st.text(st.characters(codec="utf-8", exclude_characters="*"), min_size=4), st.text())
def test_no_value_survives(secret, around):
    if secret.strip():
        assert secret not in scrubbed(around + secret + around, {"password": secret})


def test_a_schema_marks_fields_through_unions_lists_and_references():
    hidden = {"type": "string", "writeOnly": True}
    login = {"properties": {"user": {}, "word": {"format": "password"}, "next": {"$ref": "#"}}}
    schema = {
        "properties": {
            "plain": {"type": "string", "writeOnly": False},
            "maybe": {"anyOf": [dict(hidden), {"type": "null"}]},
            "many": {"items": {"$ref": "#/$defs/Code"}},
            "login": {"$ref": "#/$defs/Login"},
            "loop": {"$ref": "#/properties/loop"},
            "broken": {"$ref": "#/nowhere/1", "properties": 3},
            "anything": True,
        },
        "$defs": {"Code": hidden, "Login": login},
    }
    assert marked_in(schema) == ("many", "maybe", "word")
    assert marked_in(None) == ()
