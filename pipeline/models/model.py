"""A user's model, with all that was inferred about it."""

import io
import logging
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import onnx

from pipeline.core.heads import BoxHead, ClassHead, Head, Shapes
from pipeline.core.pictures import InputFormat, Size
from pipeline.errors import InputError
from pipeline.models import families, graphs
from pipeline.models.adapt import adapt
from pipeline.models.calibration import Calibration, read_table
from pipeline.models.families.base import UNIT_STRETCHED, Family, Sample, Signature
from pipeline.models.files import ModelFile
from pipeline.models.labels import choose_labels
from pipeline.models.probe import probe_inputs
from pipeline.runtime.cache import Entry

log = logging.getLogger(__name__)

_LONG_SIDE = 640
_STRIDE = 32

Sides = tuple[int | None, int | None]  # width and height, where the model fixes them


class ModelOptions(NamedTuple):
    """The settings that say how a model is read, by their own names."""

    model: str | None
    calibration: str | None
    family: str | None
    labels: str | None
    input_size: str | None
    input_channels: str | None
    input_range: float | None
    input_mean: tuple[float, float, float] | None
    input_std: tuple[float, float, float] | None
    input_fit: str | None
    input_pad: float | None
    input_resize: str | None
    input_crop: float | None


@dataclass(frozen=True)
class Model:
    """A model file with its family, its preprocessing and its class names."""

    file: ModelFile
    family: Family
    takes: InputFormat
    labels: tuple[str, ...]
    sides: Sides
    signature: Signature
    calibration: Calibration | None = None

    @property
    def name(self) -> str:
        return self.file.name

    @property
    def graph(self) -> onnx.ModelProto:
        if isinstance(self.file.content, bytes):
            raise InputError(
                f"{self.name} is a TensorRT engine, and this needs its ONNX file. "
                "(pipeline verify takes that as --reference.)"
            )
        return self.file.content

    def input_size(self, picture: Size | None) -> Size:
        """The size at which to run a stream. None stands for pictures of mixed shapes."""
        return _input_size(self.sides, self.family, self.file.metadata, picture)

    def head(self, shapes: Shapes | None = None, size: Size | None = None) -> Head:
        known = self.signature
        signature = replace(known, shapes=shapes or known.shapes, size=size or known.size)
        head = _head(self.name, self.family, signature)
        return replace(head, class_count=len(self.labels)) if isinstance(head, BoxHead) else head


def from_onnx(file: ModelFile, options: ModelOptions) -> Model:
    graph = file.content
    assert isinstance(graph, onnx.ModelProto)
    adapt(file.name, graph)
    batch, _, height, width = graphs.dimensions(graph.graph.input[0])

    @cache
    def run(size: Size) -> Sample:
        """Kept, as a session of ONNX Runtime would be a good part of a start on a GPU."""
        stored = Entry("sample", file.digest, size).read_or_make(lambda: _packed(try_out(size)))
        names = (output.name for output in graph.graph.output)
        return dict(zip(names, np.load(io.BytesIO(stored)).values(), strict=True))

    def try_out(size: Size) -> Sample:
        outputs = graphs.Session(graph).try_out(probe_inputs(batch or 1, size, UNIT_STRETCHED))
        if odd := [name for name, values in outputs.items() if values.shape[:1] != (batch or 1,)]:
            raise InputError(
                f"The output {odd[0]} of {file.name} has no batch axis. Export it with one, "
                "and with a fixed number of rows."
            )
        return {name: values[0] for name, values in outputs.items()}

    def shapes_at(size: Size) -> Shapes:
        declared = {value.name: graphs.dimensions(value)[1:] for value in graph.graph.output}
        if all(shape and all(shape) for shape in declared.values()):
            return {name: tuple(filter(None, shape)) for name, shape in declared.items()}
        return {name: values.shape for name, values in run(size).items()}

    model = describe(file, (width, height), shapes_at, run, options)
    if options.calibration is None:
        return model
    return replace(model, calibration=read_table(options.calibration, file, options.model))


def _packed(sample: Sample) -> bytes:
    """By place, since an output may have any name."""
    np.savez(content := io.BytesIO(), *sample.values())
    return content.getvalue()


def describe(
    file: ModelFile,
    sides: Sides,
    shapes_at: Callable[[Size], Shapes],
    run: Callable[[Size], Sample],
    options: ModelOptions,
) -> Model:
    """Recognise a model, from its metadata, its output shapes and if need be a run."""
    sides = _chosen_sides(file.name, sides, options.input_size)
    stated = families.named(options.family) if options.family else None
    stated = stated or families.FAMILIES.get(file.metadata.get("family", ""))
    size = _input_size(sides, stated, file.metadata, None)

    @cache
    def sample() -> Sample:
        try:
            return run(size)
        except InputError as error:  # TensorRT may still take what ONNX Runtime does not
            log.debug("No trial run: %s", error)
            return {}

    signature = Signature(shapes_at(size), size, file.metadata, sample)
    family = stated or families.recognise(file.name, signature)
    head, takes = _head(file.name, family, signature), _input_format(family, file, options)
    log.info("Model: %s is %s, and takes %s.", file.name, family.name, takes)
    labels: tuple[str, ...] = ()
    if isinstance(head, BoxHead | ClassHead):
        labels = choose_labels(head.class_count, options.labels, file.metadata)
    return Model(file, family, takes, labels, sides, signature)


def _head(name: str, family: Family, signature: Signature) -> Head:
    if head := family.head(signature):
        return head
    raise InputError(
        f"At {signature.size}, the outputs of {name} ({families.describe(signature.shapes)}) "
        f"are not those of {family.name}. Check --family and --input-size."
    )


def _input_format(family: Family, file: ModelFile, options: ModelOptions) -> InputFormat:
    stated: dict[str, Any] = {
        field: getattr(options, f"input_{field}")
        for field in InputFormat._fields
        if field != "scale"
    }
    stated["scale"] = options.input_range and options.input_range / 255
    usual = InputFormat.from_text(file.metadata.get("input_format")) or family.takes
    return usual._replace(**{field: v for field, v in stated.items() if v is not None})


def _chosen_sides(name: str, sides: Sides, wanted: str | None) -> Sides:
    if wanted is None:
        return sides
    size = Size.parse(wanted)
    if any(fixed not in (None, side) for fixed, side in zip(sides, size, strict=True)):
        raise InputError(
            f"{name} is fixed at {sides[0] or '?'}×{sides[1] or '?'} and cannot run at {size}. "
            "Leave out --input-size, or export it again."
        )
    return size


def _input_size(
    sides: Sides, family: Family | None, metadata: Mapping[str, str], picture: Size | None
) -> Size:
    trained = [
        int(n) for n in metadata.get("imgsz", "").strip("[]").split(",") if n.strip().isdecimal()
    ]
    stride = int(text) if (text := metadata.get("stride", "")).isdecimal() else 0
    stride, long_side = max(stride, _STRIDE), max(trained, default=0) or _LONG_SIDE
    if family and family.usual_size:
        usual = Size(long_side, long_side) if trained else family.usual_size
    else:
        picture = picture or Size(1, 1)
        usual = Size(*(math.ceil(n * long_side / max(picture) / stride) * stride for n in picture))
    return Size(sides[0] or usual.width, sides[1] or usual.height)
