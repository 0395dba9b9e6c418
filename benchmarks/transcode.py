"""`render` beside the run that made its results, and `redact` beside encoding alone.

python -m benchmarks.transcode CLIP MODEL [--loops 6]

Each figure is a whole command. Encoding alone is `render` with nothing to draw.
"""

import argparse
import tempfile
from pathlib import Path

from benchmarks.clips import as_h264, looped
from benchmarks.store import seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clip", type=Path)
    parser.add_argument("model")
    parser.add_argument("--loops", type=int, default=6)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        clip = looped(as_h264(given.clip, folder / "once.mp4"), given.loops, folder / "a.mp4")
        results, out, model = folder / "a.jsonl", ("-o", folder / "out.mp4"), ("-m", given.model)
        seconds("run", clip, *model, "--track", "--max-frames", 2)  # builds the engine
        for title, command in (
            ("run", ("run", clip, *model, "--track", "--jsonl", results, *out)),
            ("render", ("render", clip, results, *out)),
            ("encoding alone", ("render", clip, results, *out, "--draw", "none")),
            ("redact", ("redact", clip, *model, "--classes", "person", *out)),
        ):
            print(f"{title}: {seconds(*command):.1f} s")


if __name__ == "__main__":
    main()
