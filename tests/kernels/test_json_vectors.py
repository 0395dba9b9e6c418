"""Embeddings as JSON, read back by Python's own parser."""

import json

import numpy as np

from pipeline.kernels.json_vectors import json_vectors


def test_every_value_keeps_five_digits_of_its_vectors_largest():
    random = np.random.default_rng(0)
    scales = 10.0 ** random.integers(-40, 38, (200, 1))
    table = (random.normal(size=(200, 64)) * scales).astype(np.float32)
    table[:4] = [[0], [-0.999999], [99999.9], [np.finfo(np.float32).min]]
    table = table[random.integers(0, 200, 600)]
    for row, text in zip(table.astype(float), json_vectors(table), strict=True):
        assert np.abs(json.loads(bytes(text)) - row).max() <= 0.51e-4 * np.abs(row).max()


def test_rows_that_begin_alike_and_values_that_json_lacks():
    table = np.float32([[1, 2, 3, 4], [1, 2, 3, 5], [np.nan] * 4, [np.inf, np.nan, 0, -0.25]] * 2)
    texts = [text and json.loads(bytes(text)) for text in json_vectors(table)]
    assert texts == [[1, 2, 3, 4], [1, 2, 3, 5], None, [None, None, 0, -0.25]] * 2
    assert json_vectors(table[:0]) == []
