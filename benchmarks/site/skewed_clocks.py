"""A gunicorn configuration that sets each worker's clock a few seconds off."""

import time
from typing import Any


def post_fork(server: Any, worker: Any) -> None:
    real, skew = time.time, (worker.age % 3 - 1) * 3
    time.time = lambda: real() + skew
