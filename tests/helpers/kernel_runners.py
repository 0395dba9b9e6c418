"""One way to call the CPU kernels and the CUDA ones, on a GPU or in Numba's simulator."""

import os
from functools import cache

import numpy as np

from pipeline.kernels import boxes_cpu, launches, preprocess_cpu
from pipeline.kernels.tables import FRAME, fill_table
from tests.helpers.needs import need_gpu

SIMULATED = os.environ.get("NUMBA_ENABLE_CUDASIM") == "1"


def runner_for(target):
    if target == "cpu":
        return OnCpu()
    if not SIMULATED:
        need_gpu()
    return OnCuda()


def table_for(layouts, takes, size):
    table = np.zeros(len(layouts), FRAME)
    fill_table(table, layouts, takes, size)
    return table


class OnCpu:
    def match_phrases(self, vectors, phrases, classes):
        matches = np.zeros((*vectors.shape[:2], 2), np.float32)
        boxes_cpu.match_phrases(vectors.ravel(), phrases, classes, matches.ravel())
        return matches

    def preprocess(self, pictures, takes, size):
        table = table_for([layout for _, layout in pictures], takes, size)
        out = np.full((len(pictures), 3, size.height, size.width), np.nan, np.float32)
        for index, (memory, _) in enumerate(pictures):
            preprocess_cpu.preprocess(memory, table, index, out[index])
        return out

    def find_boxes(self, outputs, decoding, table, cap):
        names, *constants = decoding
        constants[-1] = np.broadcast_to(
            constants[-1], (len(table), *constants[-1].shape[-2:])
        ).copy()
        flat = [outputs[name].reshape(-1) for name in names]
        rows = np.full((len(table), cap, decoding.row_width), np.nan, np.float32)
        counts = [
            boxes_cpu.find_boxes(*flat, *constants, table, index, rows[index])
            for index in range(len(table))
        ]
        return rows, counts


@cache
def _kernel(name):
    from numba import cuda

    from pipeline.kernels.cuda_jit import source_of

    function, signature = source_of(name)
    return cuda.jit(signature)(function)


class OnCuda:
    def launch(self, kernel, grid, block, *arguments):
        _kernel(kernel)[(*grid, 1, 1)[:3], (*block, 1, 1)[:3]](*arguments)

    def match_phrases(self, vectors, phrases, classes):
        from numba import cuda

        frames, count, _ = vectors.shape
        cells, matches = np.zeros((count, 3), np.float32), np.zeros(frames * count * 2, np.float32)
        arrays = list(map(cuda.to_device, (vectors.ravel(), phrases, cells, classes, matches)))
        launches.match_phrases(self.launch, *arrays, frames)
        return arrays[-1].copy_to_host().reshape(frames, count, 2)

    def preprocess(self, pictures, takes, size):
        from numba import cuda

        table = table_for([layout for _, layout in pictures], takes, size)
        table["address"] = np.cumsum([0] + [len(memory) for memory, _ in pictures[:-1]])
        memory = held = cuda.to_device(np.concatenate([memory for memory, _ in pictures]))
        if not SIMULATED:
            table["address"] += held.__cuda_array_interface__["data"][0]
            memory = 0
        out = cuda.to_device(np.full((len(table), 3, size.height, size.width), np.nan, np.float32))
        launches.preprocess(self.launch, memory, cuda.to_device(table), out, len(table))
        return out.copy_to_host()

    def find_boxes(self, outputs, decoding, table, cap):
        from numba import cuda

        names, *constants = decoding
        constants[-1] = np.broadcast_to(
            constants[-1], (len(table), *constants[-1].shape[-2:])
        ).copy()
        shape = (len(table), len(decoding.cells))
        rows = cuda.to_device(np.full((len(table), cap, decoding.row_width), np.nan, np.float32))
        counts = cuda.to_device(np.full(len(table), -7, np.int32))
        launches.find_boxes(
            self.launch,
            tuple(cuda.to_device(outputs[name].reshape(-1)) for name in names),
            tuple(map(cuda.to_device, constants)),
            (cuda.device_array((*shape, 7), np.float32), cuda.device_array(shape, np.int32)),
            cuda.to_device(table),
            rows,
            counts,
            len(table),
        )
        return rows.copy_to_host(), counts.copy_to_host().tolist()
