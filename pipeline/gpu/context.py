"""Opens a GPU's primary context. It needs only the driver, and gives up the GIL while it waits."""

import ctypes
import sys
import threading
from contextlib import suppress

DRIVER = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
_BLOCKING_SYNC = 4
_opening = threading.Lock()


def open_context(index: int) -> None:
    """It stays open. Any fault is left for the first real use of the GPU to find and explain."""
    with _opening, suppress(OSError):
        driver, device = ctypes.CDLL(DRIVER), ctypes.c_int()
        if driver.cuInit(0) or driver.cuDeviceGet(ctypes.byref(device), index):
            return
        flags, in_use, context = ctypes.c_uint(), ctypes.c_int(), ctypes.c_void_p()
        driver.cuDevicePrimaryCtxGetState(device, ctypes.byref(flags), ctypes.byref(in_use))
        if not in_use.value:
            # Dozens of decoder threads wait on the GPU; spinning would take a core for each.
            driver.cuDevicePrimaryCtxSetFlags_v2(device, _BLOCKING_SYNC)
            driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), device)


def open_context_meanwhile(device: str) -> None:
    """For a command that is about to import its libraries. `device` is the setting."""
    if device != "cpu":
        index = int(device.split(",")[0].partition(":")[2] or 0)
        threading.Thread(target=open_context, args=[index], name="cuda-start").start()
