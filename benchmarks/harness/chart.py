"""The README's chart: calls a second through the bus, beside those of each baseline."""

from html import escape

from benchmarks.harness.targets import Row

WIDTH, LEFT, LONGEST_BAR = 780, 310, 330
TOP, ROW_HEIGHT, BAR_HEIGHT = 32, 48, 17
# The background is the reader's, so these are mid-tones that stand out on white and on black.
INK, BUS, BASELINE = "#747d88", "#2f81f7", "#9aa3ad"


def draw(rows: list[Row], caption: str) -> str:
    fastest = max(each.calls_per_second for row in rows for each in row.sides.values())
    title = "Calls per second, echo tool"
    parts = [f"<title>{title}</title>", _text(LEFT, 18, title, 'font-weight="bold"')]
    for place, row in enumerate(rows):
        top = TOP + place * ROW_HEIGHT
        parts.append(_text(LEFT - 10, top + BAR_HEIGHT + 5, row.case, 'text-anchor="end"'))
        (_, bus), (other, baseline) = row.sides.items()
        ours, theirs = bus.calls_per_second, baseline.calls_per_second
        label = f"{ours:,.0f} toolbus, {ours / theirs:.1f}×"
        parts += _bar(top, ours / fastest, BUS, label, f'fill="{BUS}" font-weight="bold"')
        parts += _bar(top + BAR_HEIGHT + 2, theirs / fastest, BASELINE, f"{theirs:,.0f} {other}")
    height = TOP + len(rows) * ROW_HEIGHT + 18
    parts.append(_text(LEFT, height - 8, caption, 'font-size="12"'))
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" role="img" width="{WIDTH}" height="{height}" '
        f'viewBox="0 0 {WIDTH} {height}" font-family="sans-serif" font-size="13" fill="{INK}">'
    )
    return "\n".join([opening, *parts, "</svg>\n"])


def _bar(top: int, share: float, colour: str, label: str, style: str = "") -> list[str]:
    width = round(share * LONGEST_BAR)
    bar = f'<rect x="{LEFT}" y="{top}" width="{width}" height="{BAR_HEIGHT}" fill="{colour}"/>'
    return [bar, _text(LEFT + width + 6, top + BAR_HEIGHT - 4, label, style)]


def _text(x: int, y: int, words: str, style: str) -> str:
    return f'<text x="{x}" y="{y}" {style}>{escape(words)}</text>'
