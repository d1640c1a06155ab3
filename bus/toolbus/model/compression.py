"""zstd for the catalog's large records. JSON never starts as a zstd frame does."""

import zstandard

from toolbus.model import codec
from toolbus.model.codec import Codec, FormatError, T

COMPRESS_FROM = 512
_MAX_EXPANDED = 2 << 20


def encode(record: object) -> bytes:
    data = codec.encode(record)
    return zstandard.compress(data, level=9) if len(data) >= COMPRESS_FROM else data


class CompressedCodec(Codec[T]):
    def decode(self, data: bytes) -> T:
        return super().decode(_expanded(data))


def _expanded(data: bytes) -> bytes:
    if not data.startswith(zstandard.FRAME_HEADER):
        return data
    try:
        if not 0 <= zstandard.frame_content_size(data) <= _MAX_EXPANDED:
            raise FormatError("it is too large")
        return zstandard.decompress(data)
    except zstandard.ZstdError as error:
        raise FormatError(str(error)) from None
