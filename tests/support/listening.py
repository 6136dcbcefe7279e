"""Two runs with samples to listen to: A's tones are low, and B's are high."""

import io

import numpy as np
import soundfile

from dalsegno.wire.protocol import samples_key

RATE, LOW, HIGH = 8000, 300, 900


def tone(hertz, seconds=0.4, level=0.1):
    file = io.BytesIO()
    soundfile.write(file, level * np.sin(2 * np.pi * hertz * np.arange(int(seconds * RATE)) / RATE), RATE, format="WAV")
    return file.getvalue()


def side_of(sound):
    """By ear."""
    audio, rate = soundfile.read(io.BytesIO(sound))
    return "a" if np.abs(np.fft.rfft(audio)).argmax() * rate / len(audio) < (LOW + HIGH) / 2 else "b"


def tones(hertz, count, **shape):
    """By name, each sample's content, caption and prompt."""
    return {f"sample-{n}.wav": (tone(hertz + n, **shape), f"clip {n}", f"tune {n}") for n in range(1, count + 1)}


def stored(node, folder, samples):
    """Puts them into the store, and gives them as a journal lists them."""
    for name, (content, *_) in samples.items():
        node.api.service.store.write(f"{folder}/{name}", content)
    kinds = {"wav": "audio/wav", "mid": "audio/midi", "png": "image/png"}
    return [
        {"name": name, "media_type": kinds[name[-3:]], "caption": caption, "prompt": prompt}
        for name, (_, caption, prompt) in samples.items()
    ]


def rendered(node, samples, *layers, step=100):
    """A run that has succeeded, and rendered these on its way."""
    run_id = node.api.submit({"evaluation": {"when": "never"}}, *layers)
    node.work().start(attempt := f"{run_id}-1")
    record = {"kind": "rendered", "step": step, "samples": stored(node, samples_key(run_id, step), samples)}
    node.send(f"attempts/{attempt}/outputs", rank=0, record=record, sizes={})
    node.save(attempt, 100)
    node.finish(attempt)
    return run_id


def evaluated(node, ref, samples, test_set):
    evaluation_id = node.api.call("POST", "/evaluations", 201, json={"checkpoint": ref})["id"]
    attempt = f"{evaluation_id}-1"
    listed = stored(node, f"{node.work().launches[attempt]['prefix']}/samples", samples)
    node.ship(
        attempt, {"kind": "started"}, {"kind": "evaluated", "scores": {}, "samples": listed, "test_set": test_set}
    )
    node.finish(attempt)
    return evaluation_id


def two_runs(node, count, **shape):
    return [
        rendered(node, tones(hertz, count, **shape), {"name": name}) for name, hertz in (("low", LOW), ("high", HIGH))
    ]


class Listener:
    def __init__(self, api, test_id, name, role="member"):
        self.api, self.path, self.headers = api, f"/listening-tests/{test_id}", api.headers_of(name, role)

    def call(self, method, path="", status=200, **options):
        return self.api.call(method, self.path + path, status, headers=self.headers, **options)

    def pairs(self):
        return self.call("GET", "/pairs")["items"]

    def fetch(self, url):
        return self.api.http.get(url, headers=self.headers)

    def vote(self, prefers):
        """`prefers` gives a, b, tie or None for a caption."""
        for pair in self.pairs():
            if side := prefers(pair["caption"]):
                position = "first" if side_of(self.fetch(pair["first"]).content) == side else "second"
                self.call(
                    "PUT", f"/pairs/{pair['number']}/vote", 204, json={"choice": side if side == "tie" else position}
                )
        return self
