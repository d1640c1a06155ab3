"""What a media type says about the form of a body."""

import re
from enum import Enum

JSON, BYTES = "application/json", "application/octet-stream"
_TEXT = re.compile(
    r"text/.*|.*[/+.-](xml|yaml|toml|csv|sql|graphql|javascript|jwt|sdp|sparql-query)"
    r"|.*(ndjson|jsonl|jsonlines|json-seq)"
)


class Form(Enum):
    """Of the bodies that an operation takes, the one that comes first here is sent."""

    JSON = 1
    URLENCODED = 2
    MULTIPART = 3
    ANY = 4
    TEXT = 5
    BYTES = 6


def essence(media_type: str) -> str:
    return media_type.partition(";")[0].strip().lower()


def exact(declared: str, otherwise: str) -> str:
    """A range such as `image/*` cannot be sent."""
    return declared if declared and "*" not in declared else otherwise


def form_of(media_type: str) -> Form:
    match essence(media_type):
        case "application/x-www-form-urlencoded":
            return Form.URLENCODED
        case "*/*" | "application/*" | "":
            return Form.ANY
        case plain if plain.startswith("multipart/"):
            return Form.MULTIPART
        case plain if re.fullmatch(r".*[/+]json|.*-json(-[0-9.]+)?", plain):
            return Form.JSON
        case plain:
            return Form.TEXT if _TEXT.fullmatch(plain) else Form.BYTES
