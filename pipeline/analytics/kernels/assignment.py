"""Optimal assignment on a sparse graph, by shortest augmenting paths (Jonker and Volgenant)."""

import numpy as np
from numpy.typing import NDArray

from pipeline.kernels.jit import cached_njit

Indices = NDArray[np.int64]
Floats = NDArray[np.float64]


@cached_njit()
def assign(starts: Indices, columns: Indices, gains: Floats, column_count: int) -> Indices:
    """Each row's column, or -1, for the largest total gain.

    Row r may take `columns[starts[r]:starts[r + 1]]`, or stay alone for no gain.
    """
    row_count = len(starts) - 1
    total = column_count + row_count  # each row has a column of its own, which stands for alone
    row_price, column_price = np.zeros(row_count), np.zeros(total)
    choice, owner = np.full(row_count, -1), np.full(total, -1)
    distance, reached_from = np.full(total, np.inf), np.empty(total, np.int64)
    is_settled, reached = np.zeros(total, np.bool_), np.empty(total, np.int64)
    for root in range(row_count):
        if starts[root] == starts[root + 1]:
            continue
        row, end, length, count = root, -1, 0.0, 0
        while row >= 0:
            for edge in range(starts[row], starts[row + 1] + 1):
                is_alone = edge == starts[row + 1]
                column = column_count + row if is_alone else columns[edge]
                cost = (0.0 if is_alone else -gains[edge]) - row_price[row] - column_price[column]
                if distance[column] == np.inf:
                    reached[count] = column
                    count += 1
                if not is_settled[column] and length + cost < distance[column]:
                    distance[column], reached_from[column] = length + cost, row
            length = np.inf
            for column in reached[:count]:
                if not is_settled[column] and distance[column] < length:
                    end, length = column, distance[column]
            is_settled[end], row = True, owner[end]
        row_price[root] += length
        for column in reached[:count]:
            if is_settled[column] and column != end:
                row_price[owner[column]] += length - distance[column]
                column_price[column] -= length - distance[column]
            distance[column], is_settled[column] = np.inf, False
        while end >= 0:
            row = owner[end] = reached_from[end]
            end, choice[row] = choice[row], end
    for row in range(row_count):
        if choice[row] >= column_count:
            choice[row] = -1
    return choice
