"""The task that the `with_*.py` examples share: twelve sensors, and then a wiring fault."""

from typing import Any

import numpy as np
from sklearn.datasets import make_blobs

import patching_jax as pj

SENSORS, CLASSES = 12, 3

_x, _y = make_blobs(1600, SENSORS, centers=CLASSES, center_box=(-2, 2), random_state=0)
X_TRAIN, Y_TRAIN = _x[:600].astype(np.float32), _y[:600]
X_FAULTY, Y_FAULTY = np.roll(_x[600:], 5, axis=1).astype(np.float32), _y[600:]


def repair(base: Any) -> pj.Patcher:
    """Follows the stream through the fault in batches of 100, and prints what happened."""
    patcher = pj.Patcher(base)
    for x, y in [(X_TRAIN, Y_TRAIN), (X_FAULTY, Y_FAULTY)]:
        for start in range(0, len(x), 100):
            patcher.partial_fit(x[start : start + 100], y[start : start + 100])
    for event in patcher.events_:
        print(f"row {event.row}: {event.detail}")
    status = patcher.status()
    print(f"last rows: {status.recent_accuracy:.1%}, the base {status.recent_base_accuracy:.1%}")
    return patcher
