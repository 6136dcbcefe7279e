"""The README of an export: where the model came from, and how it scored."""

from __future__ import annotations

from collections.abc import Mapping

from dalsegno.markdown import escape, score_table, table
from dalsegno.spec import RunSpec
from dalsegno.spec.codecs import own_codec
from dalsegno.spec.own_code import is_own_method
from dalsegno.storage.model_folders import Manifest
from dalsegno.wire.journal import ScoreValue


def model_card(
    manifest: Manifest, spec: RunSpec, is_release: bool, weights: str, scores: Mapping[str, ScoreValue] | None
) -> str:
    provenance = manifest.provenance
    runs_code = is_own_method(spec.method) or own_codec(manifest.spec)
    trust = ", trust_code=True" if runs_code and not is_release else ""
    lineage = [
        ("Method", f"{spec.method} ({spec.preset})"),
        ("Run", provenance.run_id or "trained with no service"),
        ("Step", f"{manifest.progress.step:,}"),
        ("Weights", f"{weights}, with LoRA of rank {spec.train.lora.rank} merged in" if spec.train.lora else weights),
        ("Parent", provenance.parent or "none"),
        ("Data", ", ".join(str(source.name) for source in spec.data.train)),
        ("Data fingerprint", provenance.data_fingerprint),
        ("Trainer's source", provenance.digests.get("trainer", "not recorded")),
        *((name.title(), digest) for name, digest in provenance.digests.items() if name != "trainer"),
        ("Packages", ", ".join(f"{name} {version}" for name, version in provenance.versions.items())),
    ]
    parts = [
        f"---\nlibrary_name: dalsegno\ntags: [{spec.method}]\n---",
        f"# {escape(str(spec.name))}",
        spec.summary,
        f'Load it with `dalsegno.load("THIS_FOLDER"{trust})`, or start a run from it with `init_from`.',
        f"## Lineage\n\n{table(('', ''), lineage)}",
        f"## Scores\n\n{score_table(scores) if scores else 'No evaluation of these weights was at hand.'}",
    ]
    return "\n\n".join(parts) + "\n"
