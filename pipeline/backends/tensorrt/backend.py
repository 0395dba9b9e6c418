"""TensorRT and the CUDA kernels."""

import logging
import math
from collections import deque
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from copy import copy
from functools import partial

import numpy as np
from numpy.typing import NDArray

from pipeline.backends.checks.trial import CHECKED_PICTURES, check_slot
from pipeline.backends.model_io import ModelIo
from pipeline.backends.tensorrt.buffers import DeviceBuffer, Staging
from pipeline.backends.tensorrt.build import BUILD_VERSION, BuildConfig, build_plan
from pipeline.backends.tensorrt.engine import Engine, KernelsRefusedError
from pipeline.backends.tensorrt.executor import Executor, executor_bytes
from pipeline.backends.tensorrt.kernels import Kernels
from pipeline.backends.tensorrt.library import load_library
from pipeline.backends.tensorrt.preload import EnginePreload
from pipeline.backends.tensorrt.slot import GpuSlot, slot_bytes
from pipeline.backends.tensorrt.thumbnails import Thumbnails
from pipeline.backends.thumbnails import thumbnail_of
from pipeline.config.settings import gpu_index
from pipeline.core.heads import Selection
from pipeline.core.pictures import Size
from pipeline.core.protocols import Picture, Slot
from pipeline.errors import GpuUnavailableError, InputError, RunError
from pipeline.gpu import captures
from pipeline.gpu.device import Gpu
from pipeline.models.batching import announce_fixed_batch
from pipeline.models.half import has_risky_layers
from pipeline.models.model import Model
from pipeline.models.prepare import EngineOptions
from pipeline.runtime.cache import Entry
from pipeline.runtime.host import free_host_bytes
from pipeline.runtime.terminal import activity

log = logging.getLogger(__name__)

_SMALL_BATCHES: tuple[int, ...] = (1, 8)
_SMALL_BATCHES_OF_CROPS, _SMALL_CROP = (8, 32), 224 * 224
_LARGE_CARD_BYTES = 15 << 30
_AS_GOOD_AS_FP32 = 0.97  # of agreement
_BUSY = 0.6  # of the rate of full batches. Low, as a camera's rate is a guess until it answers


class TensorRtBackend:
    """Builds or loads an engine for each input size, and makes the slots that run it."""

    infer_threads = 1
    precision: str
    recipe: BuildConfig

    def __init__(
        self,
        model: Model,
        options: EngineOptions,
        selection: Selection,
        *,
        checked: bool = True,
        for_throughput: bool = False,
    ) -> None:
        """`for_throughput` waits for full batches, which spares the contexts for small ones."""
        self.batch_wait_s = 0.05 if for_throughput else 0.01
        self._most_slots = 4 if for_throughput else 3
        self._library = load_library()
        if preload := EnginePreload.current:
            preload.wait()
        self._small_batches = () if for_throughput else _SMALL_BATCHES
        self._checked = checked
        self._engines: list[Engine] = []
        self._spare_stagings: deque[Staging] = deque()
        self.gpu = Gpu(gpu_index(options.device))
        self._kernels = Kernels(self.gpu)
        self._thumbnails = Thumbnails(self.gpu, self._kernels)
        # From the card's size and not from what is free now, so that the cached engine fits.
        self._usual_batch = 32 if self.gpu.total_bytes > _LARGE_CARD_BYTES else 8
        try:
            self._library.check_card(self.gpu.name, self.gpu.capability)
            self._use(model, options, selection)
        except BaseException:
            self.gpu.close()
            raise
        self.name = self._library.name
        self.device = f"cuda:{self.gpu.index} ({self.gpu.name})"

    def beside(
        self, model: Model, options: EngineOptions, selection: Selection, crops: Size | None
    ) -> "TensorRtBackend":
        """Returns a backend for a further model, which shares this one's buffers and lifetime."""
        other = copy(self)
        if crops:
            other._small_batches = _SMALL_BATCHES_OF_CROPS
            other._usual_batch *= 4 if math.prod(crops) <= _SMALL_CROP else 1
        other._use(model, options, selection)
        return other

    def activate(self) -> AbstractContextManager[object]:
        return self.gpu.activate()

    def make_slots(self, size: Size) -> list[GpuSlot]:
        model = self._model
        if isinstance(model.file.content, bytes):
            return self._slots_for(model.file.content, size)
        if not (self._may_choose_precision and self.precision == "fp16"):
            return self._load_or_build(size)
        refusal = Entry("refusal", self.cache_entry(size).path.name)
        cause = None
        if refusal.read() is None:
            try:
                return self._load_or_build(size)
            except KernelsRefusedError as error:
                cause = error.cause
        log.warning("TensorRT cannot run %s in fp16 on this GPU, so it runs in fp32.", model.name)
        self.precision, self.recipe = "fp32", self.recipe._replace(precision="fp32")
        slots = self._load_or_build(size)
        if cause:  # only now is it known that the precision was the cause
            refusal.write(cause.encode())
        return slots

    def _load_or_build(self, size: Size) -> list[GpuSlot]:
        entry = self.cache_entry(size)
        with entry.read_or_lock() as plan:
            if plan is not None:
                return self._slots_for(plan, size, entry)
            plan, slots = self._build(size)
            # Only an engine that has passed is cached, so none is ever used unchecked.
            if self._checked:
                entry.write(plan)
            return slots

    def keep_up_with(self, slots: Sequence[Slot], rate: float, *, may_build: bool) -> None:
        """Adds a faster engine for full batches alone, if `rate` would keep the model busy."""
        slot = slots[0]
        assert isinstance(slot, GpuSlot)
        executor, size, batch = slot.executor, slot.io.size, slot.capacity
        if len(executor.batch_sizes) == 1 or self._model.file.is_plan:
            return
        has_room = executor_bytes(executor.engine, batch) < self._free_on_gpu() // 4
        if not has_room or rate < _BUSY * executor.frames_a_second():
            return
        fixed = copy(self)
        fixed.recipe = self.recipe._replace(min_batch=batch, opt_batch=batch, batch=batch)
        fixed._most_slots = 1  # for the check
        entry = fixed.cache_entry(size)
        if (refusal := Entry("refusal", entry.path.name)).read() is not None:
            return
        try:
            if plan := entry.read():
                self._load(plan, size)
            elif may_build:
                fixed._load_or_build(size)
            else:
                return
            executor.use_for_full_batches(self._engines[-1])
            log.debug("The load is high, so full batches of %d use a second, faster engine.", batch)
        except (InputError, RunError) as error:
            log.debug("The second engine, for full batches, cannot be used: %s", error)
            refusal.write(str(error).encode())

    def cache_entry(self, size: Size) -> Entry:
        scales = self._model.calibration if self.recipe.precision == "int8" else None
        platform = (self.gpu.name, self._library.name, self._library.version, BUILD_VERSION)
        return Entry("engine", self._model.file.key, size, self.recipe, scales, platform)

    def all_fp16_mark(self, size: Size) -> Entry:
        """Returns a cache entry that exists if the all-FP16 engine has passed its check."""
        return Entry("bold", self.cache_entry(size).path.name)

    def make_buffer(self) -> DeviceBuffer:
        return DeviceBuffer(self.gpu, self._spare_stagings)

    def thumbnail(self, picture: Picture) -> NDArray[np.float32]:
        if picture.device_address is None:
            return thumbnail_of(picture)
        return self._thumbnails.of(picture.layout, picture.device_address)

    def free_bytes(self) -> int:
        return min(self._free_on_gpu(), free_host_bytes())

    def close(self) -> None:
        self.gpu.close(after=[engine.close for engine in self._engines])

    def _use(self, model: Model, options: EngineOptions, selection: Selection) -> None:
        self._model, self._selection = model, selection
        self._may_choose_precision = options.precision == "auto"
        self.recipe = BuildConfig.of(options, self._usual_batch)
        self._batch = options.batch or self.recipe.batch
        self.precision = "as built" if model.file.is_plan else self.recipe.precision

    def _free_on_gpu(self) -> int:
        """Returns the free GPU memory.

        With unified memory it asks the host, as CUDA counts the page cache as used.
        """
        return free_host_bytes() if self.gpu.shares_host_memory else self.gpu.free_bytes()

    def _load(self, plan: bytes, size: Size, entry: Entry | None = None) -> Engine:
        engine = Engine(self._library, self.gpu.name)
        if entry and (preload := EnginePreload.current):
            engine = preload.engine_for(entry, plan, engine)
        self._engines.append(engine)
        engine.load(plan, size)
        return engine

    def _slots_for(self, plan: bytes, size: Size, entry: Entry | None = None) -> list[GpuSlot]:
        model, engine = self._model, self._load(plan, size, entry)
        capacity = max(engine.min_batch, min(engine.max_batch, self._batch))
        if not model.file.is_plan:
            announce_fixed_batch(model.name, capacity, self._batch)
        smaller = [max(engine.min_batch, batch) for batch in self._small_batches]
        smaller += [self.recipe.opt_batch] * bool(smaller)
        batch_sizes = sorted({capacity, *(n for n in smaller if engine.min_batch <= n < capacity)})
        shapes = engine.output_shapes
        io = ModelIo(model.takes, size, shapes, model.head(shapes, size), self._selection)
        slot_count = self._slots_that_fit(engine, capacity)
        executor = Executor(self.gpu, engine, batch_sizes)
        compiling = activity("Compiling the engine's kernels for this GPU (once).")
        with compiling if engine.compiles_kernels else nullcontext(), executor.turn:
            executor.graph_for(batch_sizes[0])
        with captures.capturing():  # once, or each of their captures would wait for a new decoder
            slots = [GpuSlot(self.gpu, self._kernels, executor, io) for _ in range(slot_count)]
        for slot in slots if self._small_batches is _SMALL_BATCHES_OF_CROPS else ():
            slot.take_crops()
        return slots

    def _build(self, size: Size) -> tuple[bytes, list[GpuSlot]]:
        """Builds and checks an engine, and returns its plan and slots.

        Layers that may overflow in FP16 stay in FP32 only if the check shows the need.
        """
        build = partial(build_plan, self._library, self._model, size, self.recipe, self.gpu.name)
        if self._checked and self.precision == "fp16" and has_risky_layers(self._model.graph):
            with suppress(InputError, RunError):
                slots = self._slots_for(plan := build(all_fp16=True), size)
                if self._check(self._engines[-1], slots[0]) >= _AS_GOOD_AS_FP32:
                    self.all_fp16_mark(size).write(b"1")
                    return plan, slots
            log.info("Some layers of the model need fp32, so the engine is built again.")
        slots = self._slots_for(plan := build(), size)
        if self._checked:
            self._check(self._engines[-1], slots[0])
        return plan, slots

    def _check(self, engine: Engine, slot: GpuSlot) -> float:
        """Checks an engine with a real batch, even if this run's is 1, as later runs reuse it."""
        if slot.capacity < (batch := min(engine.max_batch, CHECKED_PICTURES)):
            slot = GpuSlot(self.gpu, self._kernels, Executor(self.gpu, engine, [batch]), slot.io)
        return check_slot(self, slot, self._model, slot.io.head, engine.size)

    def _slots_that_fit(self, engine: Engine, batch: int) -> int:
        shared, each = executor_bytes(engine, batch), slot_bytes(engine, batch)
        if shared + each > (free := self._free_on_gpu()):
            raise GpuUnavailableError(
                f"a batch of {batch} needs {(shared + each) >> 20} MiB of GPU memory, and "
                f"{free >> 20} MiB is free. Lower --batch and --opt-batch."
            )
        # Half is left for decoders and pictures.
        return max(1, min(self._most_slots, (free // 2 - shared) // each))
