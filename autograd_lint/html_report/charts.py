"""Heat maps and line plots as inline SVG. Their colours are the style sheet's, so they follow light and dark."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

from autograd_lint.html_report.markup import escaped, prose
from autograd_lint.pictures import Grid, HeatMaps, SlopePlot

# The sizes of a chart, and of the margins for its axes.
_WIDTH, _LEFT, _TOP = 260, 46, 8
_TALLEST, _SHADES = 190, 12
_PLOT_WIDTH, _PLOT_HEIGHT = 410, 150


def heat_maps(maps: HeatMaps) -> str:
    """Return a figure with what was computed, what is right, and their difference."""
    got, expected = maps["got"], maps["expected"]
    difference = [
        [None if a is None or b is None else a - b for a, b in zip(one, other, strict=True)]
        for one, other in zip(got, expected, strict=True)
    ]
    shared = max(_largest(got), _largest(expected))
    panels = (
        ("got", got, shared),
        (f"expected, by {maps['expected_from']}", expected, shared),
        ("difference", difference, _largest(difference)),
    )
    charts = "".join(
        f"<div><h4>{escaped(label)}</h4>{_heat_map(maps, label, grid, scale)}</div>" for label, grid, scale in panels
    )
    has_gaps = any(value is None for row in difference for value in row)
    notes = f"{maps['selection']} {'Grey cells are NaN or infinite.' * has_gaps}"
    caption = f"{maps['code']}: {maps['title']}, of shape {maps['shape']}, in a call with {maps['call']}. {notes}"
    return f'<figure class="heat"><div class="panels">{charts}</div><figcaption>{prose(caption)}</figcaption></figure>'


def _largest(grid: Grid) -> float:
    return max((abs(value) for row in grid for value in row if value is not None), default=0.0)


def _heat_map(maps: HeatMaps, label: str, grid: Grid, scale: float) -> str:
    rows, columns, rank = maps["rows"], maps["columns"], len(maps["shape"])
    width = _WIDTH / len(columns)
    height = min(_TALLEST / len(rows), 34)
    bottom = _TOP + height * len(rows)
    # One path for each shade keeps the page small.
    cells = defaultdict(list)
    numbers = []
    for y, row in enumerate(grid):
        for x, value in enumerate(row):
            cells[None if value is None else round(_SHADES * value / (scale or 1))].append(f"M{x} {y}h1v1h-1z")
            if width >= 40 and height >= 16:
                text = "NaN" if value is None else _number(value if abs(value) > 1e-6 * scale else 0.0)
                numbers.append(_text(_LEFT + (x + 0.5) * width, _TOP + (y + 0.5) * height + 4, text, "value"))
    paths = "".join(f'<path {_shade(shade)} d="{"".join(parts)}"/>' for shade, parts in cells.items() if shade != 0)
    parts = [
        f'<g transform="translate({_LEFT} {_TOP}) scale({width:.3f} {height:.3f})">{paths}</g>',
        f'<rect class="frame" x="{_LEFT}" y="{_TOP}" width="{_WIDTH}" height="{bottom - _TOP:.1f}"/>',
        *numbers,
        *(_text(_LEFT + (x + 0.5) * width, bottom + 13, columns[x]) for x in _ticks(len(columns), 7)),
        _text(_LEFT + _WIDTH / 2, bottom + 27, f"dimension {rank - 1}" if rank else ""),
        _scale_bar(bottom + 36, scale),
    ]
    if rank > 1:
        parts += [_text(_LEFT - 5, _TOP + (y + 0.5) * height + 4, rows[y], "end") for y in _ticks(len(rows), 6)]
        name = "dimension 0" if rank == 2 else f"dimensions 0 to {rank - 2}"
        parts.append(f'<text transform="translate(10 {(_TOP + bottom) / 2:.0f}) rotate(-90)">{name}</text>')
    return _svg(_LEFT + _WIDTH + 14, bottom + 62, f"Heat map: {label}", parts)


def _shade(shade: int | None) -> str:
    if shade is None:
        return 'class="undefined"'
    return f'class="{"positive" if shade > 0 else "negative"}" fill-opacity="{0.9 * abs(shade) / _SHADES:.2f}"'


def _scale_bar(top: float, scale: float) -> str:
    step = _WIDTH / (2 * _SHADES + 1)
    shades = "".join(
        f'<path {_shade(shade)} d="M{_LEFT + (shade + _SHADES) * step:.1f} {top:.0f}h{step:.1f}v8h-{step:.1f}z"/>'
        for shade in range(-_SHADES, _SHADES + 1)
    )
    labels = ((0, -scale, "start"), (0.5, 0.0, ""), (1, scale, "end"))
    return shades + "".join(_text(_LEFT + at * _WIDTH, top + 21, _number(value), kind) for at, value, kind in labels)


def _ticks(count: int, most: int) -> list[int]:
    """Return evenly spaced positions, the first and the last among them."""
    step = max(1, math.ceil((count - 1) / (most - 1)))
    return [*(index for index in range(0, count - 1, step) if count - 1 - index >= 0.6 * step), count - 1]


def slope_plot(plot: SlopePlot) -> str:
    """Return a figure with forward's output, and with backward's slope drawn over forward's own."""
    *others, last = plot["slopes"]
    styles = dict(zip(others, ("own", "reference"), strict=False)) | {last: "backward"}
    legend = " ".join(f'<span class="key {style}">{escaped(label)}</span>' for label, style in styles.items())
    slopes = _line_plot(plot, "slopes", {styles[label]: values for label, values in plot["slopes"].items()})
    output = _line_plot(plot, "output", {"output": plot["output"]})
    panels = f"<div><h4>forward</h4>{output}</div><div><h4>{legend}</h4>{slopes}</div>"
    return f'<figure class="slope"><div class="panels">{panels}</div></figure>'


def _line_plot(plot: SlopePlot, label: str, curves: Mapping[str, Sequence[float | None]]) -> str:
    points = plot["points"]
    # A step of forward has a huge slope at one point, which must not flatten the rest.
    ends = [_robust_range(values) for values in curves.values()]
    low, high = min(0.0, *(end[0] for end in ends)), max(0.0, *(end[1] for end in ends))
    high = high if high > low else low + 1
    margin, bottom = (high - low) / 12, _TOP + _PLOT_HEIGHT

    def x_of(value: float) -> float:
        return _LEFT + _PLOT_WIDTH * (value - points[0]) / (points[-1] - points[0])

    def y_of(value: float) -> float:
        return bottom - _PLOT_HEIGHT * min(1, max(0, (value - low + margin) / (high - low + 2 * margin)))

    parts = [f'<rect class="frame" x="{_LEFT}" y="{_TOP}" width="{_PLOT_WIDTH}" height="{_PLOT_HEIGHT}"/>']
    for value in _round_values(low, high):
        parts.append(f'<path class="grid" d="M{_LEFT} {y_of(value):.1f}h{_PLOT_WIDTH}"/>')
        parts.append(_text(_LEFT - 5, y_of(value) + 4, _number(value), "end"))
    parts += [_text(x_of(value), bottom + 13, _number(value)) for value in _round_values(points[0], points[-1])]
    parts.append(_text(_LEFT + _PLOT_WIDTH / 2, bottom + 27, plot["name"]))
    for style, values in curves.items():
        steps = (
            f"{'M' if before is None else 'L'}{x_of(point):.1f} {y_of(value):.1f}"
            for point, before, value in zip(points, (None, *values), values, strict=False)
            if value is not None
        )
        parts.append(f'<path class="curve {style}" d="{"".join(steps)}"/>')
    return _svg(_LEFT + _PLOT_WIDTH + 14, bottom + 32, f"Plot: {label}", parts)


def _robust_range(values: Sequence[float | None]) -> tuple[float, float]:
    ordered = sorted(value for value in values if value is not None) or [0.0]
    cut = len(ordered) // 20
    reach = 20 * max(abs(ordered[cut]), abs(ordered[-1 - cut]), 1.0)
    kept = [value for value in ordered if abs(value) <= reach]
    return kept[0], kept[-1]


def _round_values(low: float, high: float) -> list[float]:
    unit = 10 ** math.floor(math.log10((high - low) / 2))
    step = next(unit * factor for factor in (1, 2, 5, 10) if (high - low) / (unit * factor) <= 6)
    return [count * step for count in range(math.ceil(low / step - 1e-6), math.floor(high / step + 1e-6) + 1)]


def _number(value: float) -> str:
    return f"{value + 0.0:.3g}" if abs(value) >= 1 else f"{value + 0.0:.2g}"


def _text(x: float, y: float, text: object, kind: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}"{f" class={kind}" if kind else ""}>{escaped(text)}</text>'


def _svg(width: float, height: float, label: str, parts: Sequence[str]) -> str:
    return (
        f'<svg viewBox="0 0 {width:.0f} {height:.0f}" role="img" aria-label="{escaped(label)}">{"".join(parts)}</svg>'
    )
