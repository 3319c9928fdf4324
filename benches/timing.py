"""Times one contender among several that take turns."""

import time
from collections.abc import Callable


def least_time(call: Callable[[], object], repeats: int) -> float:
    # The threads of the contender before spin for a while.
    time.sleep(0.05)
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)
