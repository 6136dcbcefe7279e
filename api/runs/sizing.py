"""Whether a run will fit the nodes, and the memory of the devices that it may be given."""

from __future__ import annotations

from sqlalchemy import select, true
from sqlalchemy.orm import Session

from dalsegno.errors import Problem
from dalsegno.spec import RunSpec, memory
from dalsegno.spec.sections import Resources

from ..db.tables import Node
from ..scheduling.scheduler import schedule
from ..scheduling.shapes import Request
from ..scheduling.snapshot import idle_machines


def estimate_memory(session: Session, spec: RunSpec) -> tuple[float, list[Problem]]:
    """The GB that a rank needs, and a warning if even the roomiest of the nodes that could take it has less."""
    asked, spec = spec.resources, _at_its_smallest(spec)
    wanted = spec.resources
    each = wanted.processes_per_node
    is_of_its_type = Node.gpu_model.icontains(wanted.gpu_type, autoescape=True) if wanted.gpu_type else true()
    gpus = session.scalars(select(Node.gpu_gb).where(Node.gpus >= each, is_of_its_type)).all()
    on_gpu = wanted.device == "cuda" or bool(wanted.gpu_type) or (wanted.device == "auto" and len(gpus) >= wanted.nodes)
    sizes = gpus if on_gpu else [gb / each for gb in session.scalars(select(Node.memory_gb).where(Node.slots >= each))]
    shortage = memory.shortage(spec, on_gpu, max(sizes)) if any(sizes) else None
    warnings = [shortage] if shortage else []
    if wanted.gpu_type and not session.scalar(select(Node.name).where(is_of_its_type).limit(1)):
        warnings.append(Problem("resources.gpu_type", f"no node has a '{wanted.gpu_type}' now, so the run will wait"))
    elif why := _why_it_never_starts(session, asked):
        warnings.append(Problem("resources", f"the run will wait, since {why}"))
    return memory.estimate(spec, on_gpu).total, warnings


def _why_it_never_starts(session: Session, asked: Resources) -> str | None:
    """What the scheduler would say if the run had the cluster to itself. One with no nodes may yet get any."""
    job = Request(
        id="run",
        priority=0,
        since=0,
        is_brief=False,
        nodes=asked.nodes,
        processes=asked.processes_per_node,
        device=asked.device,
        gpu_type=asked.gpu_type,
        min_ranks=asked.min_ranks or 0,
    )
    machines = idle_machines(session)
    return schedule([job], [], machines).reasons.get(job.id) if machines else None


def _at_its_smallest(spec: RunSpec) -> RunSpec:
    """The fewer ranks share a model, the more of it each holds."""
    if not (ranks := spec.resources.min_ranks):
        return spec
    each = min(ranks, spec.resources.processes_per_node)
    shape = {"nodes": -(-ranks // each), "processes_per_node": each}
    return spec.model_copy(update={"resources": spec.resources.model_copy(update=shape)})
