"""Whether a run will fit the memory of the devices that it may be given."""

from __future__ import annotations

from sqlalchemy import select
from sqlalchemy.orm import Session

from dalsegno.errors import Problem
from dalsegno.spec import RunSpec, memory

from ..db.tables import Node


def estimate_memory(session: Session, spec: RunSpec) -> tuple[float, list[Problem]]:
    """The GB that a rank needs, and a warning if even the roomiest of the nodes that could take it has less."""
    wanted = spec.resources
    each = wanted.processes_per_node
    gpus = session.scalars(select(Node.gpu_gb).where(Node.gpus >= each)).all()
    on_gpu = wanted.device == "cuda" or (wanted.device == "auto" and len(gpus) >= wanted.nodes)
    sizes = gpus if on_gpu else [gb / each for gb in session.scalars(select(Node.memory_gb).where(Node.slots >= each))]
    shortage = memory.shortage(spec, on_gpu, max(sizes)) if any(sizes) else None
    return memory.estimate(spec, on_gpu).total, [shortage] if shortage else []
