import json
from pathlib import Path

import pytest

from dalsegno.documents import merge
from support.encoders import save_encoder
from support.training import conforming

pytestmark = pytest.mark.slow


def test_a_missing_encoder_fails_at_once_and_two_processes_give_the_scores_of_one(embedded, starter, tmp_path):
    name, spec = next(iter(starter("audio_diffusion").items()))
    embedded.environment["DALSEGNO_DATA_ROOTS"] += f",{Path(spec['data']['train']).parent}"
    cluster = embedded.start()
    brief = {"train": {"steps": 1, "validate_every": None, "micro_batch_size": 2}, "samples": {"scored": 6, "steps": 2}}
    spec = merge(conforming("audio_diffusion", name, spec), brief, {"data": {"max_validation_files": 3}})
    spec["resources"] = {"processes_per_node": 1}

    def run_with(encoder):
        scorers = [{"score": "kernel_audio_distance", "encoder": encoder}]
        return cluster.client.wait(cluster.client.submit(merge(spec, {"evaluation": {"scorers": scorers}})).id)

    failed = run_with(save_encoder("vit", tmp_path))
    assert (failed.state, failed.attempts) == ("failed", [])
    assert failed.error.message.startswith(f"evaluation.scorers.0.encoder: '{tmp_path / 'vit'}' is a vit model")

    run = run_with(ears := save_encoder("whisper", tmp_path))
    words = f"{run.id}:latest", "--scorer", f"kernel_audio_distance={ears}", "--processes", "2", "--json"
    shared = json.loads(cluster.command("evaluate", *words).stdout)
    [alone] = (one for one in cluster.client.evaluations(run.id) if one.id != shared["id"])
    assert (alone.state, shared["attempts"][-1]["processes_per_node"]) == ("succeeded", 2)
    assert shared["scores"] == alone.model_dump(mode="json")["scores"]
    assert shared["scores"]["kernel_audio_distance"]["low"] is not None
