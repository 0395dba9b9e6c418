"""How busy a GPU's decoders are."""

from collections.abc import Callable


def decoder_load(bus_id: str) -> Callable[[], int] | None:
    """A function that gives it in percent, or None if NVML does not tell."""
    try:
        import pynvml

        pynvml.nvmlInit()
        card = pynvml.nvmlDeviceGetHandleByPciBusId(bus_id)
        pynvml.nvmlDeviceGetDecoderUtilization(card)
    except Exception:  # NVML's errors cannot be named without it
        return None
    return lambda: int(pynvml.nvmlDeviceGetDecoderUtilization(card)[0])
