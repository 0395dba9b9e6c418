"""Peak memory of `pipeline run` for a clip, and for the same clip ten times as long.

python -m benchmarks.memory CLIP MODEL [FLAGS OF pipeline run]
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.clips import looped


def peak_mib(clip: Path, model: str, flags: list[str]) -> float:
    outputs = ["--jsonl", clip.with_suffix(".jsonl"), "-o", clip.with_suffix(".out.mp4")]
    return command_peak_mib("run", clip, "-m", model, *outputs, *flags)


def command_peak_mib(*arguments: str | Path) -> float:
    command = [sys.executable, "-m", "pipeline", *arguments]
    process = subprocess.Popen(command, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise subprocess.CalledProcessError(os.waitstatus_to_exitcode(status), command)
    return usage.ru_maxrss / 1024


def main(clip: str, model: str, *flags: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        short, long = (looped(Path(clip), n, Path(folder, f"{n}.mp4")) for n in (1, 10))
        # Compiling would add to the first run's peak, and flatter the ratio.
        peak_mib(short, model, [*flags, "--max-frames", "1"])
        once, tenfold = (peak_mib(path, model, list(flags)) for path in (short, long))
    print(f"Peak memory: {once:.0f} MiB, ten times as long {tenfold:.0f} MiB: {tenfold / once:.3f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
