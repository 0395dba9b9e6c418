"""Engine files that were made elsewhere."""

from collections import deque

from pipeline.backends.checks.trial import try_slot
from pipeline.backends.model_io import ModelIo
from pipeline.backends.tensorrt.buffers import DeviceBuffer
from pipeline.backends.tensorrt.engine import Engine, EngineRefusedError
from pipeline.backends.tensorrt.executor import Executor
from pipeline.backends.tensorrt.kernels import Kernels
from pipeline.backends.tensorrt.library import load_library
from pipeline.backends.tensorrt.slot import GpuSlot
from pipeline.config.settings import gpu_index
from pipeline.core.arrays import ArrayPicture
from pipeline.core.heads import RawHead, Selection
from pipeline.core.pictures import InputFormat, Size
from pipeline.errors import InputError
from pipeline.gpu.device import Gpu
from pipeline.models.families.base import Sample
from pipeline.models.files import ModelFile
from pipeline.models.model import Model, ModelOptions
from pipeline.models.prepare import EngineOptions
from pipeline.models.probe import probe_photographs
from pipeline.models.recognition import describe


def from_plan(file: ModelFile, options: ModelOptions, running: EngineOptions) -> Model:
    assert isinstance(file.content, bytes)
    if running.precision != "auto" or options.calibration:
        raise InputError(
            f"The precision of {file.name} was fixed when it was built. "
            "Leave out --precision and --calibration, or give the ONNX file."
        )
    library, gpu = load_library(), Gpu(gpu_index(running.device))
    engine = Engine(library, gpu.name)

    def run(size: Size, takes: InputFormat) -> Sample:
        io = ModelIo(takes, size, engine.output_shapes, RawHead(), Selection())
        slot = GpuSlot(gpu, Kernels(gpu), Executor(gpu, engine, [engine.min_batch]), io)
        slot.prepare(1)
        picture = ArrayPicture(probe_photographs(1)[0][..., ::-1])
        return try_slot(slot, lambda: DeviceBuffer(gpu, deque()), [picture], 1).outputs[0]

    try:
        with gpu.activate():
            engine.load(
                file.content, Size.parse(options.input_size) if options.input_size else None
            )
            return describe(file, engine.size, engine.output_shapes, run, options)
    except EngineRefusedError as error:
        platform = file.metadata.get("platform")
        built_for = f" It was built for {platform}." if platform else ""
        raise InputError(
            f"{file.name}: {error.cause}{built_for} An engine runs only with the TensorRT version "
            "and the kind of GPU that built it. Give the ONNX file, and one is built here."
        ) from None
    finally:
        gpu.close(after=[engine.close])
