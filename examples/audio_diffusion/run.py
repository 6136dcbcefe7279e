"""Train on music that half hisses, tune the hiss away, and measure whether it went.

Needs a running service (`dalsegno up`). Run again, it picks up the runs that it has already submitted.
"""

import json
from pathlib import Path

import hiss
import jobs
import music
import numpy as np

import dalsegno

OUT = jobs.HERE / "out"
SAMPLES, SAMPLER_STEPS = 128, 16


def train(client: dalsegno.Client, file: str, *assignments: str) -> str:
    """Returns the id of the final checkpoint."""
    return client.checkpoint(f"{jobs.train(client, file, *assignments)}:latest").id


def scores(client: dalsegno.Client, checkpoint: str, pairs: Path) -> dict[str, dict[str, float]]:
    found = jobs.evaluate(client, checkpoint, pairs).scores
    return {name: found[name].model_dump() for name in ("preference_accuracy", "denoising_error", "reference_error")}


def generate(checkpoint: str, name: str) -> list[np.ndarray]:
    """All models get the same seeds, so their samples can be compared one by one."""
    generator = dalsegno.load(checkpoint)
    made = [generator.generate(seed=seed, steps=SAMPLER_STEPS) for seed in range(SAMPLES)]
    for seed, audio in enumerate(made[:4]):
        audio.save(OUT / f"{name}-{seed}.wav")
    return [audio.samples[:, 0] for audio in made]


def listen(sounds: list[np.ndarray], threshold: float, before: list[np.ndarray] | None = None) -> dict[str, float]:
    levels = np.array([hiss.hiss_level(sound) for sound in sounds])
    heard = {
        "hissing_share": (levels > threshold).mean(),
        "hiss_db": levels.mean(),
        "music_db": np.mean([hiss.music_level(sound) for sound in sounds]),
    }
    if before:
        changes = levels - [hiss.hiss_level(sound) for sound in before]
        heard |= {"change_db": changes.mean(), "change_95": 1.96 * changes.std(ddof=1) / len(changes) ** 0.5}
    return {name: round(float(value), 3) for name, value in heard.items()}


def main() -> None:
    music.prepare()
    OUT.mkdir(exist_ok=True)
    with dalsegno.Client() as client:
        base = train(client, "denoise.yaml")
        tuned = train(client, "tune.yaml", f"init_from={base}")
        swapped = train(
            client, "tune.yaml", f"init_from={base}", "objective.swap_labels=true", "name=singularity-swapped"
        )
        models = {"base": base, "tuned": tuned, "swapped": swapped}
        samples = {name: generate(checkpoint, name) for name, checkpoint in models.items()}
        generated = music.write_pairs("generated", ((f"seed {n}", sound) for n, sound in enumerate(samples["base"])))
        preferences = {
            "tuned, on held-out tracks": scores(client, tuned, music.DATA / "test.csv"),
            "tuned, on the base model's samples": scores(client, tuned, generated),
            "swapped, on held-out tracks": scores(client, swapped, music.DATA / "test.csv"),
        }

    threshold = hiss.threshold(*music.read_pairs("train"))
    real = dict(zip(("held-out clips, clean", "held-out clips, with hiss"), music.read_pairs("test"), strict=True))
    sound = {name: listen(clips, threshold) for name, clips in real.items()}
    for name, made in samples.items():
        sound[f"samples, {name}"] = listen(made, threshold, None if name == "base" else samples["base"])

    results = json.dumps({"preferences": preferences, "threshold_db": threshold, "sound": sound}, indent=2)
    (OUT / "results.json").write_text(results + "\n")
    print(results)


if __name__ == "__main__":
    main()
