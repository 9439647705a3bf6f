"""Print the widths of the Q-Q envelope that linstat/inference/guides.py holds.

Run: python tests/reference/calibrate_envelope.py
"""

import numpy as np

from linstat.inference.plotting.guides import rank_bounds


def width_for(count, batches, rng):
    widths = np.arange(1.5, 4.01, 0.1)
    bounds = [rank_bounds(np.arange(1, count + 1), count, width) for width in widths]
    inside = np.zeros(len(widths))
    for _ in range(batches):
        z = np.sort(rng.normal(size=(100, count)), axis=1)
        z = (z - z.mean(axis=1, keepdims=True)) / z.std(axis=1, ddof=1, keepdims=True)
        inside += [((lower <= z) & (z <= upper)).all(axis=1).mean() for lower, upper in bounds]
    return np.interp(0.95, inside / batches, widths)


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    for count in (4, 6, 10, 30, 100, 1000, 10_000):
        print(count, f"{width_for(count, 200 if count <= 1000 else 80, rng):.2f}")
