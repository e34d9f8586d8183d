"""Places curves and axis ticks in the coordinates of an SVG chart."""

from dataclasses import dataclass

import numpy as np

LEFT, RIGHT, TOP, BOTTOM = 52, 470, 10, 250
MOST_POINTS = 200


@dataclass(frozen=True)
class Curve:
    """One run's value at each logged step."""

    arm: str
    seed: int
    steps: list[int]
    values: list[float]


def _ticks(low: float, high: float, least_step: float = 0) -> np.ndarray:
    """About five round values that span the range."""
    rough = max((high - low) / 5, least_step) or 0.01
    steps = np.array([1, 2, 5, 10]) * 10 ** np.floor(np.log10(rough))
    step = steps[steps.searchsorted(rough)]
    first = np.floor(low / step)
    return step * np.arange(first, max(np.ceil(high / step), first + 1) + 1)


def _thinned(curve: Curve) -> np.ndarray:
    """[points, 2]. A long curve is averaged over consecutive steps, to keep the page small."""
    points = np.column_stack([curve.steps, curve.values])
    return np.array([group.mean(0) for group in np.array_split(points, min(len(points), MOST_POINTS))])


class Chart:
    def __init__(self, title: str, curves: list[Curve]) -> None:
        points: dict[tuple[str, int | None], np.ndarray] = {(one.arm, one.seed): _thinned(one) for one in curves}
        for arm in dict.fromkeys(curve.arm for curve in curves):
            of_arm = [_thinned(curve) for curve in curves if curve.arm == arm]
            steps = of_arm[0][:, 0]
            # Runs log at different steps if --log-every changed between them.
            points[arm, None] = np.column_stack([steps, np.mean([np.interp(steps, *run.T) for run in of_arm], axis=0)])
        every = np.concatenate(list(points.values()))
        xs, ys = _ticks(0, every[:, 0].max(), least_step=1), _ticks(every[:, 1].min(), every[:, 1].max())

        def x(step: float) -> float:
            return round(float(np.interp(step, xs[[0, -1]], [LEFT, RIGHT])), 1)

        def y(value: float) -> float:
            return round(float(np.interp(value, ys[[0, -1]], [BOTTOM, TOP])), 1)

        self.title = title
        self.lines = {key: " ".join(f"{x(step)},{y(value)}" for step, value in run) for key, run in points.items()}
        """The points of each arm and seed. None stands for the mean over the seeds."""
        self.x_ticks = {f"{step:,.0f}": x(step) for step in xs}
        self.y_ticks = {f"{value:g}": y(value) for value in ys}
