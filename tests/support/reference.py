"""Cases made by the makers' own code. `REFERENCE_DIR/METHOD` takes the place of the committed ones."""

import json
import os
import zlib
from pathlib import Path

import numpy as np
import torch


def case_folder(method):
    return Path(os.environ.get("REFERENCE_DIR") or Path(__file__).parents[1] / "reference" / "cases") / method


def rebuild_weights(folder):
    """Each file's tensors, by file name. They are not stored: each follows from its name."""

    def tensor(name, about):
        if "values" in about:
            return np.array(about["values"], about["dtype"]).reshape(about["shape"])
        normal = np.random.RandomState(zlib.crc32(name.encode())).standard_normal(about["shape"])
        return np.asarray(normal * about["std"] + about["mean"]).astype(about["dtype"])

    files = json.loads((folder / "tensors.json").read_text())
    return {
        file: {name: torch.from_numpy(tensor(name, about)) for name, about in tensors.items()}
        for file, tensors in files.items()
    }


def assert_near(actual, expected, tolerance):
    torch.testing.assert_close(actual, expected, atol=tolerance, rtol=0)
