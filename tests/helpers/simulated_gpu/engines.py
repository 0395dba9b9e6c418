"""TensorRT's runtime. ONNX Runtime runs the very graph that its builder would be given."""

import pickle
from types import SimpleNamespace

import numpy as np
import onnxruntime

from pipeline.backends.tensorrt.library import Library
from pipeline.models import graphs
from pipeline.models.prepare import prepare


def build_plan(library, model, size, recipe, gpu_name, *, all_fp16=False):
    graph = prepare(model, size, recipe.batch, recipe.precision, gpu=True, all_fp16=all_fp16)
    fixed = graphs.fixed_batch(graph)
    batches = (fixed,) * 3 if fixed else (recipe.min_batch, recipe.opt_batch, recipe.batch)
    profile = [(frames, 3, size.height, size.width) for frames in batches]
    return pickle.dumps((graph.SerializeToString(), profile, recipe.precision))


def library_on(driver):
    def runtime(logger):
        return SimpleNamespace(
            deserialize_cuda_engine=lambda plan: Engine(driver, *pickle.loads(plan))
        )

    return Library(
        SimpleNamespace(
            __name__="simulated TensorRT",
            __version__="10.13",
            ILogger=object,
            Runtime=runtime,
            ExecutionContextAllocationStrategy=SimpleNamespace(USER_MANAGED=None),
            TensorIOMode=SimpleNamespace(INPUT="input"),
            DataType=SimpleNamespace(FLOAT="tensor(float)"),
            TensorFormat=SimpleNamespace(LINEAR="linear"),
        )
    )


class Engine:
    device_memory_size_v2 = num_aux_streams = 0

    def __init__(self, driver, graph, profile, precision):
        self.driver, self.profile, self.precision = driver, profile, precision
        options = onnxruntime.SessionOptions()
        options.log_severity_level, options.intra_op_num_threads = 3, 1
        self.session = onnxruntime.InferenceSession(graph, options)
        self._tensors = {t.name: t for t in self.session.get_inputs() + self.session.get_outputs()}
        self.input, *self.outputs = self._tensors
        self.num_io_tensors = len(self._tensors)
        zeros = np.zeros(profile[0], np.float32)
        arrays = [zeros, *self.session.run(None, {self.input: zeros})]
        self._shapes = dict(zip(self._tensors, (a.shape[1:] for a in arrays), strict=True))

    def get_tensor_name(self, index):
        return list(self._tensors)[index]

    def get_tensor_mode(self, name):
        return "input" if name == self.input else "output"

    def get_tensor_dtype(self, name):
        return self._tensors[name].type

    def get_tensor_format(self, name):
        return "linear"

    def get_tensor_shape(self, name):
        return (-1, *self._shapes[name])

    def get_tensor_profile_shape(self, name, index):
        return self.profile

    def create_execution_context(self, options):
        return _Context(self)


class _Context:
    def __init__(self, engine):
        self._engine, self._addresses, self._shape = engine, {}, None

    def set_input_shape(self, name, shape):
        self._shape, (least, _, most) = shape, self._engine.profile
        return least <= shape <= most

    def set_device_memory(self, address, size):
        pass

    def set_tensor_address(self, name, address):
        self._addresses[name] = address
        return True

    def execute_async_v3(self, stream):
        self._engine.driver.queue(stream, self._infer)
        return True

    def _infer(self):
        engine, at = self._engine, self._addresses
        pictures = engine.driver.array(at[engine.input], self._shape, np.float32)
        outputs = engine.session.run(None, {engine.input: pictures})
        for name, values in zip(engine.outputs, outputs, strict=True):
            engine.driver.array(at[name], values.shape, np.float32)[:] = values
