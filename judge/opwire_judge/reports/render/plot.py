"""Error over budget against input, as inline SVG."""

import math
from collections.abc import Iterator

import numpy as np

from ..profile import ErrorProfile, position

_WIDTH, _HEIGHT = 460, 190
_LEFT, _RIGHT, _TOP, _BOTTOM = 46, 450, 10, 152
# Errors beyond these powers of ten of the budget are drawn on the edges.
_LOWEST, _HIGHEST = -3.0, 3.0

_INPUT_TICKS = {"-1e15": -1e15, "-100": -100, "-1": -1, "-0.01": -0.01, "0": 0}
_INPUT_TICKS |= {"0.01": 0.01, "1": 1, "100": 100, "1e15": 1e15}
_ERROR_TICKS = {"≤0.001": 1e-3, "0.03": 0.03, "1": 1, "30": 30, "≥1000": 1e3}


def render(profile: ErrorProfile) -> str:
    within = [point for point in profile.points if point[1] <= 1]
    beyond = [point for point in profile.points if point[1] > 1]
    return (
        f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" '
        f'aria-label="Error over budget against {profile.against}">'
        '<use href="#axes"/>'
        f'<text x="{(_LEFT + _RIGHT) // 2}" y="{_HEIGHT - 6}">{profile.against}</text>'
        f"{_dots('within', within)}{_dots('beyond', beyond)}</svg>"
    )


def axes() -> str:
    """What every plot shares. A page holds it once."""
    shapes = "".join(_grid())
    return f'<svg class="shared" aria-hidden="true"><defs><g id="axes">{shapes}</g></defs></svg>'


def _grid() -> Iterator[str]:
    for label, value in _INPUT_TICKS.items():
        x = _across([value])[0]
        yield f'<path class="grid" d="M{x} {_TOP}V{_BOTTOM}"/>'
        yield f'<text x="{x}" y="{_BOTTOM + 15}">{label}</text>'
    for label, ratio in _ERROR_TICKS.items():
        y, style = _up(ratio), "limit" if ratio == 1 else "grid"
        yield f'<path class="{style}" d="M{_LEFT} {y}H{_RIGHT}"/>'
        yield f'<text class="end" x="{_LEFT - 5}" y="{y + 3}">{label}</text>'


def _dots(style: str, points: list[tuple[float, float]]) -> str:
    """One path of zero-length strokes: a tenth of the size of as many circles."""
    if not points:
        return ""
    values, ratios = zip(*points, strict=True)
    marks = (f"M{x} {_up(ratio)}h0" for x, ratio in zip(_across(list(values)), ratios, strict=True))
    return f'<path class="{style}" d="{"".join(marks)}"/>'


def _across(values: list[float]) -> list[int]:
    share = (position(np.array(values, np.float64)) + 1) / 2
    return [round(_LEFT + each * (_RIGHT - _LEFT)) for each in share.tolist()]


def _up(ratio: float) -> int:
    power = min(math.log10(max(ratio, 10**_LOWEST)), _HIGHEST)
    return round(_BOTTOM - (power - _LOWEST) / (_HIGHEST - _LOWEST) * (_BOTTOM - _TOP))
