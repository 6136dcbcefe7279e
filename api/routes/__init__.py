"""Thin routes: each finds its subject, calls one function and shows the result."""

from . import (
    about,
    accounts,
    checkpoints,
    cluster,
    code,
    comparisons,
    drafts,
    evaluations,
    insights,
    jobs,
    listening,
    metrics,
    models,
    preparations,
    projects,
    runs,
    searches,
    secrets,
    storage,
    stream,
    sweeps,
    tokens,
    uploads,
    webhooks,
    workers,
)

# A request is tried against each route in turn, so the busiest come first.
SUBJECTS = (
    *(metrics, workers, runs, jobs, about, sweeps, stream, insights, checkpoints, models, evaluations, preparations),
    *(searches, cluster, code, comparisons, uploads, secrets, tokens, webhooks, projects, accounts, storage),
    *(listening, drafts),
)
