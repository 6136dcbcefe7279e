import os
import time

from dalsegno.storage.fetching import GRACE_SECONDS, evict, hold, mirror
from dalsegno.storage.store import open_store


def test_old_copies_of_models_go_until_the_bound_holds_unless_they_are_in_use(tmp_path):
    copies, models = {}, tmp_path / "models"
    for age, name in enumerate(["new", "kept", "old", "older", "asked for again", "held"]):
        open_store(str(tmp_path / name)).write("weights", bytes(100))
        copies[name] = mirror(str(tmp_path / name), models)
        os.utime(copies[name], (then := time.time() - 2 * age * GRACE_SECONDS, then))
    hold(copies["held"])
    mirror(str(tmp_path / "asked for again"), models)

    evict(models, 400e-9)
    assert set(models.iterdir()) == {copies[name] for name in ("new", "kept", "asked for again", "held")}
    evict(models, 1e-9)
    assert set(models.iterdir()) == {copies[name] for name in ("new", "asked for again", "held")}
