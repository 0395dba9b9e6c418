"""`--layers` on either device, and TensorRT's side of it against a stand-in."""

import json
from contextlib import closing
from importlib.util import find_spec
from itertools import count
from types import SimpleNamespace
from unittest.mock import create_autospec

import numpy as np
import pytest
from onnx import TensorProto, helper

from pipeline.backends import cpu_layers
from pipeline.backends.layers import WARM_UP_RUNS, Layer, median_ms, precision_of
from pipeline.backends.tensorrt import build
from pipeline.backends.tensorrt import layers as gpu_layers
from pipeline.backends.tensorrt.library import load_library
from pipeline.config.settings import Settings
from pipeline.core.pictures import Size
from pipeline.errors import RunError
from pipeline.profiling import tables
from pipeline.profiling.bench import Bench
from pipeline.profiling.layers import profile_layers
from pipeline.runtime.cache import Entry
from pipeline.tools.build import build_engine
from tests.helpers import toy_model
from tests.helpers.needs import need, need_gpu

PICTURES = np.ones((2, 3, 8, 8), np.float32)


def layers_of(clip, model, **settings):
    with closing(Bench(Settings(sources=(str(clip),), model=str(model), **settings))) as bench:
        return profile_layers(bench, 0.1)


def assert_adds_up(found):
    assert "not_run" not in found, found
    times = [row["ms"] for row in found["rows"]]
    assert times == sorted(times, reverse=True) and times[0] > 0
    assert sum(times) == pytest.approx(found["total_ms"], abs=0.01)
    assert sum(row["share"] for row in found["rows"]) == pytest.approx(1, abs=0.01)


def test_layers_have_times_and_precisions(device, toy, clip):
    found = layers_of(clip, toy, device=device, batch=4)
    assert_adds_up(found)
    assert (found["batch"], found["input_size"], len(found["rows"]) > 2) == (4, "128×128", True)
    known = [row["precision"] for row in found["rows"] if row["precision"]]
    assert {"cpu": "fp32", "cuda": "fp16"}[device] in known, found
    assert len(known) > len(found["rows"]) / 2 and any(row["type"] for row in found["rows"]), found


def test_an_engine_file_has_times_and_no_precisions(toy, clip, tmp_path):
    need_gpu()
    engine = build_engine(Settings(model=str(toy), batch=2), str(tmp_path / "toy.engine"))
    found = layers_of(clip, engine, device="cuda")
    assert_adds_up(found)
    assert not any(row["precision"] for row in found["rows"]), found


def test_a_branch_is_counted_once():
    def value(name):
        return helper.make_tensor_value_info(name, TensorProto.FLOAT, PICTURES.shape)

    def branch(kind):
        return helper.make_graph([helper.make_node(kind, ["x"], [kind])], kind, [], [value(kind)])

    branches = {"then_branch": branch("Exp"), "else_branch": branch("Sin")}
    nodes = [
        helper.make_node("ReduceMax", ["x"], ["most"], "most", keepdims=0),
        helper.make_node("Cast", ["most"], ["is_lit"], "cast", to=TensorProto.BOOL),
        helper.make_node("If", ["is_lit"], ["y"], 'a "choice"', **branches),
    ]
    graph = helper.make_graph(nodes, "branching", [value("x")], [value("y")])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)
    found = cpu_layers.time_layers(model, PICTURES, 1, 0)
    assert [layer.kind for layer in found] == ["ReduceMax", "Cast", "If"]


def test_neither_the_warm_up_nor_one_slow_run_counts():
    runs = [{"a": 900.0}] * WARM_UP_RUNS + [{"a": 1.0}, {"a": 500.0}, {"a": 2.0}]
    assert median_ms(runs) == {"a": 2.0}


@pytest.mark.parametrize(
    ("types", "precision"),
    [
        (["Row major linear FP32", "Row major Int8 format"], "fp32"),
        (["Channel major FP16 format where channel % 8 == 0"], "fp16"),
        (["Thirty-two wide channel vectorized row major Int8 format"], "int8"),
        (["Bool", "Int64", "Half"], "fp16"),
        (["BFloat16"], "bf16"),
        (["int64", "bool"], "int64"),
        (["Unknown format"], None),
    ],
)
def test_a_precision_is_read_from_either_backends_words(types, precision):
    assert precision_of(types) == precision


def test_a_failure_is_given_in_the_layers_place(toy, clip, monkeypatch):
    monkeypatch.setattr(cpu_layers, "time_layers", lambda *_: [])
    found = layers_of(clip, toy, device="cpu")
    assert tables._layers(found).notes == ["Not timed: onnxruntime reported no time for any layer."]


def test_an_engine_without_details_is_explained():
    row = {"name": "0", "type": None, "precision": None, "ms": 1.0, "share": 0.05, "nodes": []}
    found = {"input_size": "8×8", "batch": 1, "total_ms": 20.0, "rows": [row] * 20}
    section = tables._layers(found)
    assert section.rows[0] == ["0", "", "unknown", "1.000", "5.0%"]
    assert section.rows[-1] == ["5 more", "", "", "5.000", "25.0%"]
    assert "Give the ONNX file" in section.notes[-1]


@pytest.fixture
def library():
    need("tensorrt", find_spec("tensorrt_rtx"), "install the extra gpu-rtx")
    return load_library()


class StandIn:
    """A GPU, and TensorRT's objects with only those members that the real ones have."""

    def __init__(self, library, information, is_rtx):
        trt, self.memory, self._addresses = library.trt, {}, count(256, 256)
        kinds = (trt.Runtime, trt.ICudaEngine, trt.IExecutionContext, trt.EngineInspector)
        runtime, engine, context, inspector, config = (
            create_autospec(kind, spec_set=True, instance=True)
            for kind in (*kinds, load_library().trt.IRuntimeConfig)
        )
        runtime.deserialize_cuda_engine.return_value = engine
        engine.create_runtime_config.return_value = config
        engine.create_execution_context.return_value = context
        engine.create_engine_inspector.return_value = inspector
        engine.num_io_tensors, engine.device_memory_size_v2 = 2, 0
        engine.get_tensor_name.side_effect = ["out", "in"].__getitem__
        modes = {"in": trt.TensorIOMode.INPUT, "out": trt.TensorIOMode.OUTPUT}
        engine.get_tensor_mode.side_effect = modes.get
        context.get_tensor_shape.side_effect = {"in": PICTURES.shape, "out": (2, 5)}.get
        context.execute_async_v3.side_effect = self._execute
        inspector.get_engine_information.return_value = information
        self.context, self.uploads = context, {}
        self.library = SimpleNamespace(
            trt=trt,
            is_rtx=is_rtx,
            start=lambda _: runtime,
            forget_errors=lambda: None,
            reason=lambda: "out of memory.",
        )

    def _execute(self, stream):
        bound = dict(call.args for call in self.context.set_tensor_address.call_args_list)
        assert self.uploads == {bound["in"]: PICTURES.tobytes()} and stream == 7
        assert (self.memory[bound["in"]], self.memory[bound["out"]]) == (PICTURES.nbytes, 40)
        for name, ms in (("conv", 3.0), ("__myl_Loop", 0.5), ("__myl_Loop", 0.5)):
            self.context.profiler.report_layer_time(name, ms)
        return True

    def create_stream(self):
        return 7

    def wait_for_stream(self, stream):
        pass

    def allocate(self, byte_count):
        assert byte_count > 0
        self.memory[address := next(self._addresses)] = byte_count
        return address

    def free(self, address):
        del self.memory[address]

    def upload(self, address, host, stream):
        self.uploads[address] = host.tobytes()


@pytest.mark.parametrize("is_rtx", [False, True])
@pytest.mark.parametrize("key", ["Format/Datatype", "Datatype"], ids=["10", "11"])
def test_the_profiler_and_the_inspector_are_joined(library, key, is_rtx):
    metadata = "[ONNX Layer: /a[0]/Add]\x1f[ONNX Layer: /b/Mul]"
    described = [
        {"Name": "conv", "LayerType": "CaskConvolution", "Inputs": [{key: "Half"}]},
        {"Name": "__myl_Loop", "Inputs": [], "Outputs": [{key: "Float"}], "Metadata": metadata},
    ]
    gpu = StandIn(library, json.dumps({"Layers": described}), is_rtx)
    assert gpu_layers.time_layers(gpu.library, gpu, b"plan", PICTURES, 0) == [
        Layer("conv", 3.0, "CaskConvolution", "fp16"),
        Layer("__myl_Loop", 1.0, None, "fp32", ("/a[0]/Add", "/b/Mul")),
    ]
    assert not gpu.memory


@pytest.mark.parametrize("information", ['{"Layers": ["conv", "__myl_Loop"]}', "{}", "", None])
def test_layers_that_are_not_described_are_still_timed(library, information):
    gpu = StandIn(library, information, is_rtx=False)
    found = gpu_layers.time_layers(gpu.library, gpu, b"plan", PICTURES, 0)
    assert found == [Layer("conv", 3.0), Layer("__myl_Loop", 1.0)]


@pytest.mark.parametrize("call", ["set_input_shape", "set_tensor_address", "execute_async_v3"])
def test_a_refusal_gives_its_reason_and_frees_the_memory(library, call):
    gpu = StandIn(library, "", is_rtx=False)
    getattr(gpu.context, call).side_effect = lambda *_: False
    with pytest.raises(RunError, match="to time its layers: out of memory"):
        gpu_layers.time_layers(gpu.library, gpu, b"plan", PICTURES, 0)
    assert not gpu.memory


def test_the_detailed_engine_is_built_once_and_kept_apart(library, toy, monkeypatch):
    levels = []

    def note_level(library, config, gpu_name):
        levels.append(config.profiling_verbosity.name)
        return lambda: None

    monkeypatch.setattr(build, "_use_timing_cache", note_level)
    model, size, usual = toy_model.load(toy), Size(128, 128), Entry("engine", "usual")
    recipe = build.BuildConfig("fp16", 1, 2, 2, None)
    backend = SimpleNamespace(
        recipe=recipe,
        all_fp16_mark=lambda _: usual,
        gpu=SimpleNamespace(name=""),
        cache_entry=lambda _: usual,
    )
    first, second = (gpu_layers.detailed_plan(library, backend, model, size) for _ in range(2))
    build.build_plan(library, model, size, recipe, "")
    assert first == second and usual.read() is None
    assert levels == ["DETAILED", "LAYER_NAMES_ONLY"]
