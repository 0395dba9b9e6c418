"""A loaded engine, and the execution contexts made from it."""

import hashlib
from collections.abc import Callable
from typing import Any

from pipeline.backends.tensorrt.library import Library
from pipeline.core.heads import Shapes
from pipeline.core.pictures import Size
from pipeline.errors import GpuUnavailableError, InputError, RunError
from pipeline.runtime.cache import Entry


class Engine:
    """A TensorRT engine, with its runtime and its execution contexts.

    Close it also when `load` fails: TensorRT must free it while the CUDA context is current.
    """

    def __init__(self, library: Library, gpu_name: str) -> None:
        self._library = library
        self.gpu_name = gpu_name
        self._runtime: Any = None
        self._engine: Any = None
        self._contexts: list[Any] = []
        self._spare_contexts: list[Any] = []
        self._context_options = library.trt.ExecutionContextAllocationStrategy.USER_MANAGED
        self._kernels: Any = None
        self._stored = 0  # bytes of kernels

    def deserialize(self, plan: bytes) -> None:
        self._library.forget_errors()
        self._runtime = self._library.start(self._library.trt.Runtime)
        self._engine = self._runtime.deserialize_cuda_engine(plan)
        if self._engine is None:
            raise self._refusal("load")
        if self._library.is_rtx:
            self._use_kernel_cache(plan)

    def make_contexts_ahead(self, count: int) -> None:
        """Creates execution contexts in advance.

        It makes none if that would compile kernels, which takes so long that users must be told.
        """
        for _ in range(0 if self.compiles_kernels else count):
            self._spare_contexts.append(self._new_context())

    def load(self, plan: bytes, size: Size | None) -> None:
        """Loads a plan. `size` is for one with a dynamic size, and defaults to its optimum."""
        if self._engine is None:
            self.deserialize(plan)
        engine = self._engine
        self.input, outputs = self._check_tensors()
        smallest = best = largest = tuple(engine.get_tensor_shape(self.input))
        if min(best) < 0:
            smallest, best, largest = map(tuple, engine.get_tensor_profile_shape(self.input, 0))
        self.min_batch: int = smallest[0]
        self.max_batch: int = largest[0]
        self.size = size or Size(best[3], best[2])
        low, high = (Size(shape[3], shape[2]) for shape in (smallest, largest))
        if not all(a <= side <= b for a, side, b in zip(low, self.size, high, strict=True)):
            sizes = low if low == high else f"{low} to {high}"
            raise InputError(f"The engine takes {sizes}, not {size}. Leave out --input-size.")
        self.scratch_bytes: int = engine.device_memory_size_v2
        self.output_shapes = self._output_shapes(outputs)

    @property
    def compiles_kernels(self) -> bool:
        """Whether making the first context will be slow."""
        return self._library.is_rtx and not self._stored

    @property
    def context_count(self) -> int:
        """The number of execution contexts in use."""
        return len(self._contexts)

    def save_kernels(self) -> None:
        """Caches the compiled kernels if there are new ones, as another batch size may need."""
        if self._library.is_rtx and len(new := bytes(self._kernels.serialize())) > self._stored:
            self._kernels_entry.write(new)
            self._stored = len(new)

    def bind(
        self,
        batch: int,
        addresses: dict[str, int],
        scratch: int,
        stream: int,
        create_stream: Callable[[], int],
    ) -> Callable[[], None]:
        """A function that queues one batch of exactly this size.

        It has a context to itself: a CUDA graph is void once its context's shapes change.
        """
        index = self._add_context(batch)
        self._contexts[index].set_device_memory(scratch, self.scratch_bytes)
        for name, address in addresses.items():
            if not self._contexts[index].set_tensor_address(name, address):
                raise self._refusal(f"bind {name} of")

        # TensorRT's own side streams are blocking ones. While they are being captured, every use
        # of the default stream fails, and FFmpeg's decoders copy their pictures on it.
        side_streams = [create_stream() for _ in range(self._engine.num_aux_streams)]

        def enqueue() -> None:
            if side_streams:
                self._contexts[index].set_aux_streams(side_streams)
            if not self._contexts[index].execute_async_v3(stream):
                raise RunError(f"TensorRT cannot run the engine: {self._library.reason()}")

        return enqueue

    def close(self) -> None:
        """Free in the order that TensorRT requires."""
        self._contexts.clear()
        self._spare_contexts.clear()
        self._context_options = None
        self._kernels = None
        self._engine = None
        self._runtime = None

    def _check_tensors(self) -> tuple[str, list[str]]:
        engine, trt = self._engine, self._library.trt
        names = [engine.get_tensor_name(index) for index in range(engine.num_io_tensors)]
        inputs = [name for name in names if engine.get_tensor_mode(name) == trt.TensorIOMode.INPUT]
        shape = tuple(engine.get_tensor_shape(inputs[0])) if inputs else ()
        odd = [
            name
            for name in names
            if engine.get_tensor_dtype(name) != trt.DataType.FLOAT
            or engine.get_tensor_format(name) != trt.TensorFormat.LINEAR
        ]
        if odd or len(inputs) != 1 or len(shape) != 4 or shape[1] != 3:
            found = f"{', '.join(odd)} not in plain float32" if odd else f"inputs {inputs}, {shape}"
            raise InputError(
                f"The engine has {found}. It needs one input of batch×3×height×width, and float32 "
                "inputs and outputs. Give its ONNX file instead, which is adapted automatically."
            )
        return inputs[0], [name for name in names if name not in inputs]

    def _output_shapes(self, names: list[str]) -> Shapes:
        shapes = {name: tuple(self._engine.get_tensor_shape(name))[1:] for name in names}
        if any(-1 in shape for shape in shapes.values()):
            self._add_context(self.max_batch)
            shapes = {name: tuple(self._contexts[-1].get_tensor_shape(name))[1:] for name in names}
            self._spare_contexts.append(self._contexts.pop())
        if varying := [name for name, shape in shapes.items() if -1 in shape]:
            raise InputError(
                f"The length of the output {varying[0]} depends on the picture. "
                "Export the model with a fixed number of rows, or without NMS."
            )
        return shapes

    def _new_context(self) -> Any:
        if (context := self._engine.create_execution_context(self._context_options)) is None:
            raise self._refusal("run")
        return context

    def _add_context(self, batch: int) -> int:
        context = self._spare_contexts.pop() if self._spare_contexts else self._new_context()
        self._contexts.append(context)
        if not context.set_input_shape(self.input, (batch, 3, self.size.height, self.size.width)):
            raise self._refusal(f"take a batch of {batch} in")
        return len(self._contexts) - 1

    def _use_kernel_cache(self, plan: bytes) -> None:
        """Loads the cached kernels of TensorRT for RTX, which compiles them for each machine."""
        library = self._library
        config = self._engine.create_runtime_config()
        config.set_execution_context_allocation_strategy(self._context_options)
        self._context_options = config
        # Kernels specialised for each batch size are up to a fifth faster, but round differently,
        # so a frame's result would depend on how full its batch happened to be.
        strategies = library.trt.DynamicShapesKernelSpecializationStrategy
        config.dynamic_shapes_kernel_specialization_strategy = strategies.NONE
        key = (hashlib.sha256(plan).hexdigest(), self.gpu_name, library.version)
        self._kernels_entry = Entry("kernels", *key)
        self._kernels = config.create_runtime_cache()
        stored = self._kernels_entry.read()
        self._stored = len(stored) if stored and self._kernels.deserialize(stored) else 0
        if stored and not self._stored:  # it may have read a part, which is not to be trusted
            self._kernels = config.create_runtime_cache()
        if not config.set_runtime_cache(self._kernels):
            raise self._refusal("cache the kernels of")

    def _refusal(self, verb: str) -> GpuUnavailableError:
        library = self._library
        advice = (
            " TensorRT for RTX supports RTX cards only; for others install the extra 'gpu'."
            if library.is_rtx and "RTX" not in self.gpu_name
            else ""
        )
        cause = f"{library.name} {library.version} cannot {verb} the engine on {self.gpu_name}"
        kind = KernelsRefusedError if verb == "run" else EngineRefusedError
        return kind(f"{cause}: {library.reason()}", advice)


class EngineRefusedError(GpuUnavailableError):
    """TensorRT will not load or run an engine. `cause` is the message without its advice."""

    def __init__(self, cause: str, advice: str) -> None:
        super().__init__(cause + advice)
        self.cause = cause


class KernelsRefusedError(EngineRefusedError):
    """The engine loads, but its kernels cannot be made. Those of another precision may be."""
