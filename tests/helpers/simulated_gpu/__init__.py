"""A GPU in host memory, under the real backend. It shows faults of wiring and of order.

It knows nothing of speed, of NVDEC, or of what NVIDIA's own libraries refuse.
"""


def install(monkeypatch):
    """Returns the driver. Only the package's references are replaced, never NVIDIA's modules."""
    from pipeline.backends.tensorrt import backend, kernels
    from pipeline.gpu import device, queueing, with_bindings
    from pipeline.media import nvdec
    from tests.helpers.simulated_gpu import engines
    from tests.helpers.simulated_gpu.driver import Driver

    driver = Driver()
    monkeypatch.setenv("PIPELINE_CUDA", "cuda-bindings")
    monkeypatch.setattr(device, "cu", driver)
    monkeypatch.setattr(with_bindings, "cu", driver)
    monkeypatch.setattr(queueing, "_function", lambda name: getattr(driver, name))
    monkeypatch.setattr(kernels, "_compile", lambda name: name.encode() + b"\0")
    monkeypatch.setattr(backend, "load_library", lambda: engines.library_on(driver))
    monkeypatch.setattr(backend, "build_plan", engines.build_plan)
    monkeypatch.setattr(nvdec, "why_unavailable", lambda: "the GPU is simulated")
    return driver
