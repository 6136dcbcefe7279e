"""Thin routes: each finds its subject, calls one function and shows the result."""

from . import (
    about,
    checkpoints,
    cluster,
    evaluations,
    history,
    insights,
    preparations,
    runs,
    stream,
    sweeps,
    tokens,
    webhooks,
    workers,
)

SUBJECTS = (
    *(about, runs, sweeps, history, stream, insights, checkpoints, evaluations, preparations),
    *(cluster, tokens, webhooks, workers),
)
