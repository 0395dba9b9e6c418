"""Reads what `-m` names, and tells what kind of file it is."""

import hashlib
import json
import shlex
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError
from onnx import external_data_helper

from pipeline.config.urls import is_url, without_secrets
from pipeline.errors import InputError, reason
from pipeline.models import catalogue, default, fetch

PLAN_SUFFIXES = (".engine", ".plan", ".trt")
_PYTORCH_SUFFIXES = (".pt", ".pth", ".torchscript", ".ckpt", ".safetensors")


@dataclass(frozen=True)
class ModelFile:
    """An ONNX graph or a serialised engine, with its digest and metadata."""

    name: str
    # Of the content alone. Calibration tables hold it, so its recipe must never change.
    digest: str
    content: onnx.ModelProto | bytes  # the latter is a TensorRT plan
    metadata: dict[str, str] = field(default_factory=dict)

    @property
    def is_plan(self) -> bool:
        return isinstance(self.content, bytes)


def read_model(reference: str | None) -> ModelFile:
    if reference is None or reference == "default":
        graph = onnx.load_from_string(default.default_model())
        return ModelFile(default.REPOSITORY, default.DIGEST, graph, _metadata(graph))
    if catalogue.has(reference):
        return parse_model(reference, catalogue.fetch(reference, partial(parse_model, reference)))
    if reference.startswith("hf://"):
        return _from_hub(*fetch.hub_parts(reference))
    if fetch.is_remote(reference):
        parse = partial(parse_model, fetch.url_name(reference))
        return parse(fetch.download(reference, parse))
    if is_url(reference):
        raise InputError("A model is a file, or a URL with https://, http:// or hf://. Check it.")
    return _from_disk(Path(reference))


def is_local(reference: str) -> bool:
    return not (reference == "default" or fetch.is_remote(reference) or catalogue.has(reference))


def _from_disk(path: Path) -> ModelFile:
    try:
        return parse_model(path.name, path.read_bytes(), path.parent)
    except (OSError, ValueError) as error:
        advice = catalogue.advice_for(str(path)) or "Check the path."
        raise InputError(
            f"Cannot read the model {without_secrets(str(path))}: {reason(error)}. {advice}"
        ) from None


def _from_hub(repository: str, file: str, revision: str | None) -> ModelFile:
    model = _from_disk(fetch.hub_file(repository, file, revision))
    if "names" not in model.metadata and fetch.hub_has(repository, "config.json", revision):
        with suppress(InputError, ValueError, KeyError, TypeError):
            config = json.loads(fetch.hub_file(repository, "config.json", revision).read_bytes())
            model.metadata["names"] = repr(config["id2label"])
    return model


def parse_model(name: str, data: bytes, folder: Path | None = None) -> ModelFile:
    """`folder` is where weights that lie outside the file are looked for."""
    if not data:
        raise InputError(f"The model {name} is empty. Export or download it again.")
    if data.startswith(b"version https://git-lfs"):
        raise InputError(f"{name} is a Git LFS pointer, not the model. Run: git lfs pull")
    if name.lower().endswith(_PYTORCH_SUFFIXES):
        raise InputError(
            f"{name} is a PyTorch file. Export it to ONNX first; for an Ultralytics model: "
            f"yolo export {shlex.quote(f'model={name}')} format=onnx dynamic=True"
        )
    digest = hashlib.sha256(data)
    if name.lower().endswith(PLAN_SUFFIXES):
        metadata, plan = split_header(data)
        return ModelFile(name, digest.hexdigest(), plan, metadata)
    try:
        graph = onnx.load_from_string(data)
    except DecodeError:
        raise InputError(
            f"{name} is not an ONNX model, or is cut short. Export it again."
        ) from None
    if not graph.graph.node or not graph.graph.output:
        raise InputError(
            f"The network in {name} is empty: no layers or no outputs. Export it again."
        )
    # Protobuf gives bytes for a name that is not UTF-8.
    if any(isinstance(n, bytes) for node in graph.graph.node for n in (*node.input, *node.output)):
        raise InputError(f"{name} is damaged: a tensor's name is no text. Export it again.")
    for weights in _load_outside_weights(name, graph, folder):
        digest.update(weights.raw_data)
    return ModelFile(name, digest.hexdigest(), graph, _metadata(graph))


def split_header(data: bytes) -> tuple[dict[str, str], bytes]:
    """Ultralytics puts JSON before its plans, and its length in four bytes before that."""
    end = 4 + int.from_bytes(data[:4], "little")
    with suppress(ValueError, RecursionError):
        if data[4:5] == b"{" and end <= len(data):
            return _as_text(json.loads(data[4:end])), data[end:]
    return {}, data


def _as_text(values: dict[str, object]) -> dict[str, str]:
    return {key: value if isinstance(value, str) else repr(value) for key, value in values.items()}


def _load_outside_weights(
    name: str, graph: onnx.ModelProto, folder: Path | None
) -> list[onnx.TensorProto]:
    outside = list(filter(external_data_helper.uses_external_data, graph.graph.initializer))
    if folder is None and outside:
        raise InputError(f"{name} keeps its weights in other files. Download all into one folder.")
    try:
        for weights in outside:
            _load_from_outside(weights, folder or Path())
        external_data_helper.load_external_data_for_model(graph, str(folder))  # in inner graphs
    except (OSError, ValueError, onnx.checker.ValidationError) as error:
        raise InputError(
            f"Cannot read the weights of {name}: {reason(error)} Put them in the model's folder."
        ) from None
    if sum(len(weights.raw_data) for weights in outside) >= onnx.checker.MAXIMUM_PROTOBUF:
        raise InputError(f"{name} is over 2 GiB. Build it with trtexec, and give the .engine file.")
    return outside


def _load_from_outside(weights: onnx.TensorProto, folder: Path) -> None:
    """ONNX itself refuses links, which is how hubs' caches and DVC keep their files."""
    info = external_data_helper.ExternalDataInfo(weights)
    if Path(info.location).is_absolute() or ".." in Path(info.location).parts:
        raise ValueError("they lie outside its folder.")
    if not (path := folder / info.location).is_file():
        raise ValueError(f"{info.location} is missing.")
    with path.open("rb") as file:
        file.seek(info.offset or 0)
        weights.raw_data = file.read(min(info.length or path.stat().st_size, path.stat().st_size))
    if len(weights.raw_data) < (info.length or 0):
        raise ValueError(f"{info.location} is cut short.")
    weights.data_location = onnx.TensorProto.DEFAULT
    del weights.external_data[:]


def _metadata(graph: onnx.ModelProto) -> dict[str, str]:
    return {entry.key: entry.value for entry in graph.metadata_props}
