"""A whole run with a known answer: clips of flat colours, and a model that reports the colour."""

from pathlib import Path

import av
import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from pipeline.api import Pipeline
from pipeline.errors import RunError

_COLOURS = ((200, 40, 40), (40, 200, 40), (40, 40, 200), (128, 128, 128), (230, 200, 20))
_ENCODERS = {"h264": "libx264", "hevc": "libx265", "vp9": "libvpx-vp9"}
_TOLERANCE = 6  # of 255


def self_test(device: str, folder: Path) -> str:
    clips = [_write_clip(folder / f"{name}.mkv", encoder) for name, encoder in _ENCODERS.items()]
    model = _write_model(folder / "colour.onnx")
    with Pipeline(clips, model, family="raw", input_range=255, device=device, batch=4) as video:
        for frame in video:
            assert frame.tensors
            found, expected = frame.tensors["colour"].ravel(), _COLOURS[frame.index]
            if np.abs(found - expected).max() > _TOLERANCE:
                raise RunError(f"{frame.stream} shows {expected}, but the model saw {found}.")
    stats = video.stats()
    for stream in stats["streams"]:
        if stream["delivered"] != len(_COLOURS):
            raise RunError(
                f"{stream['name']} gave {stream['delivered']} of {len(_COLOURS)} frames."
            )
    decoders = ", ".join(
        f"{Path(s['name']).stem} by {s['decoder'].upper()}" for s in stats["streams"]
    )
    return f"right colours through {stats['backend']} in {stats['precision']}; {decoders}"


def _write_clip(path: Path, encoder: str) -> Path:
    options = {"x265-params": "log-level=none"} if encoder == "libx265" else {}
    with av.open(str(path), "w") as container:
        stream = container.add_stream(encoder, 25, options=options, width=320, height=240)
        assert isinstance(stream, av.VideoStream)
        for colour in _COLOURS:
            frame = av.VideoFrame.from_ndarray(np.full((240, 320, 3), colour, np.uint8), "rgb24")
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return path


def _write_model(path: Path) -> Path:
    graph = helper.make_graph(
        [
            helper.make_node("Conv", ["picture", "identity"], ["copy"]),
            helper.make_node("GlobalAveragePool", ["copy"], ["colour"]),
        ],
        "colour",
        [helper.make_tensor_value_info("picture", TensorProto.FLOAT, [1, 3, 32, 32])],
        [helper.make_tensor_value_info("colour", TensorProto.FLOAT, [1, 3, 1, 1])],
        [numpy_helper.from_array(np.eye(3, dtype=np.float32).reshape(3, 3, 1, 1), "identity")],
    )
    onnx.save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path
    )
    return path
