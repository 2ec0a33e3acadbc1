"""Holds numpy's float32 products to float64, for tests/cblas/numpy.sh."""

import multiprocessing
import os
import sys
from typing import Any

import numpy as np


def is_right(left: Any, right: Any) -> bool:
    """Whether left @ right is within the bound on a float32 sum."""
    exact_left, exact_right = left.astype(np.float64), right.astype(np.float64)
    bound = (left.shape[-1] + 2) * 2.0**-24 * (np.abs(exact_left) @ np.abs(exact_right))
    product = left @ right
    error = np.abs(product - exact_left @ exact_right)
    return bool(product.dtype == np.float32 and np.all(error <= bound))


def threads_after_a_product(matrix: Any) -> int:
    """How many threads this process then has, or 0 if the product is wrong."""
    return len(os.listdir("/proc/self/task")) if is_right(matrix, matrix.T.copy()) else 0


def main() -> int:
    numbers = np.random.default_rng(1)
    a, b, stack = (
        numbers.standard_normal(shape, dtype=np.float32)
        for shape in ((150, 260), (260, 170), (3, 40, 260))
    )
    operands = {
        "matmul": (a, b),
        "matrix by vector": (a, b[:, 0]),
        "vector by matrix": (a[0], b),
        "a @ a.T": (a, a.T),
        "a.T @ a": (a.T, a),
        "transposed": (b.T, a.T),
        "slices": (a[5:90, 3:200], b[3:200, 7:100]),
        "stacked": (stack, b),
    }
    wrong = [name for name, (left, right) in operands.items() if not is_right(left, right)]
    with multiprocessing.get_context("fork").Pool(1) as pool:
        if pool.apply(threads_after_a_product, (a,)) < int(os.environ["DNN_NUM_THREADS"]):
            wrong.append("forked child")
    print(f"wrong: {', '.join(wrong)}" if wrong else f"{len(operands) + 1} products are right")
    return 1 if wrong else 0


if __name__ == "__main__":
    sys.exit(main())
