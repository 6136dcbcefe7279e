"""Charts of long series, and the points' size on disk, against MLflow."""

from __future__ import annotations

from .results import medians, note, report
from .series import SPIKES, Ours, Theirs, curve, spikes_among
from .services import Api, Mlflow, settled_bytes, side_by_side

CHARTS = {100_000: 10, 1_000_000: 50}  # points, and how many times faster we are to be


def store_and_draw(kind: str, api: Api, mlflow: Mlflow, points: int) -> None:
    runs, sizes = (Ours.on(api), Theirs.on(mlflow)), []
    for run in runs:
        before = settled_bytes(run.server)
        run.fill(curve(points))
        sizes.append((settled_bytes(run.server) - before) / points)
    ours, theirs = (1000 * took for took in medians(*(run.chart for run in runs), repeats=3))
    work = f"chart of {points:,} points, {kind}"
    report(work, ours, theirs, unit="ms", against="MLflow", at_least=CHARTS[points], inverse=True)
    note("of {} spikes it shows {}, and MLflow's {}".format(SPIKES, *(spikes_among(run.peaks()) for run in runs)))
    if points == max(CHARTS):
        report(f"a stored point, {kind}", *sizes, unit="bytes", against="MLflow", at_least=10, inverse=True)


def main() -> None:
    for kind, api, mlflow in side_by_side():
        for points in CHARTS:
            store_and_draw(kind, api, mlflow, points)


if __name__ == "__main__":
    main()
