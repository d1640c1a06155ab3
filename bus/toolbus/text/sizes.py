"""A number of bytes, as a setting would give it."""


def size_text(count: int) -> str:
    return f"{count / 2**20:.3g}MB" if count >= 1000 * 2**10 else f"{count / 2**10:.3g}KB"
