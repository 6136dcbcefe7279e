"""Train on real music through Mimi and through log-mel frames, and measure whose samples lie closer to held-out tracks.

Needs a running service (`dalsegno up`). Run again, it picks up the runs that it has already submitted.
"""

import io
import json

import jobs
import numpy as np
import passages
import soundfile

import dalsegno
from dalsegno.schemas import Evaluation

OUT = jobs.HERE / "out"
SCORE = "frechet_audio_distance"
PAUSE = 0.4  # seconds between the samples in a file


def save_samples(client: dalsegno.Client, evaluation: Evaluation, name: str) -> None:
    """The evaluation's samples one after another, as they came."""
    sounds, (rate, *_) = zip(
        *(soundfile.read(io.BytesIO(client.sample(one))) for one in evaluation.samples), strict=True
    )
    joined = np.concatenate([np.pad(sound, (0, round(PAUSE * rate))) for sound in sounds])
    soundfile.write(OUT / f"{name}.mp3", joined, rate)


def main() -> None:
    test = passages.prepare()["test"]
    OUT.mkdir(exist_ok=True)
    with dalsegno.Client() as client:
        mimi, log_mel = jobs.train(client, "mimi.yaml"), jobs.train(client, "log_mel.yaml")
        models = {"mimi": f"{mimi}:latest", "mimi-untrained": f"{mimi}:0", "log-mel": f"{log_mel}:latest"}
        evaluations = {name: jobs.evaluate(client, checkpoint, test) for name, checkpoint in models.items()}
        compared = client.compare(*evaluations.values()).scores[SCORE]
        figures = {}
        for (name, evaluation), difference in zip(evaluations.items(), compared.differences, strict=True):
            save_samples(client, evaluation, name)
            scores = {
                "samples": evaluation.scores[SCORE],
                "samples, less Mimi's": difference,
                "round trip of the held-out clips": evaluation.scores[f"{SCORE}/codec"],
            }
            figures[name] = {what: score.model_dump() for what, score in scores.items() if score}

    results = json.dumps({SCORE: figures}, indent=2)
    (OUT / "through_mimi.json").write_text(results + "\n")
    print(results)


if __name__ == "__main__":
    main()
