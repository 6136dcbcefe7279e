"""Metrics against MLflow, on both databases: taking points in, their size on disk, and charts of long series."""

from __future__ import annotations

from .results import medians, note, report
from .series import BATCH, SPIKES, Ours, Theirs, curve, spikes_among
from .services import Api, Mlflow, databases, settled_bytes

REQUESTS, WARM_UPS = 25, 5
CHARTS = {100_000: 10, 1_000_000: 50}  # points, and how many times faster we are to be


def ingest(kind: str, api: Api, mlflow: Mlflow) -> None:
    values = curve((WARM_UPS + REQUESTS) * BATCH)
    ours, theirs = iter(Ours.on(api).batches(values)), iter(Theirs.on(mlflow).batches(values))
    took = medians(lambda: next(ours)(), lambda: next(theirs)(), repeats=REQUESTS, warm_ups=WARM_UPS)
    report(f"ingest, {kind}", BATCH / took[0], BATCH / took[1], unit="points/s", against="MLflow", at_least=20)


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
    with databases() as kinds:
        for kind, new in kinds.items():
            with Api(new()) as api, Mlflow(new()) as mlflow:
                ingest(kind, api, mlflow)
                for points in CHARTS:
                    store_and_draw(kind, api, mlflow, points)


if __name__ == "__main__":
    main()
