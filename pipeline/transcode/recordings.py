"""A stretch of one camera's recordings as one video, with the results that lie beside them."""

import logging
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from pipeline.config.settings import Settings
from pipeline.config.times import moment_of, zone_of
from pipeline.errors import InputError, writing
from pipeline.media.encoders import EncoderOptions, Encoding
from pipeline.media.gops import CannotSpliceError
from pipeline.media.muxing import Muxer
from pipeline.media.nal import CODECS
from pipeline.outputs import paths
from pipeline.outputs.files import OutputFiles, check_outputs
from pipeline.outputs.recording.catalogue import Catalogue, Gap, Part
from pipeline.outputs.recording.joining import Joiner, Placed
from pipeline.outputs.recording.sweeper import results_beside
from pipeline.transcode.saved import Line, Recorded, SavedResults, base_name

log = logging.getLogger(__name__)

_MISSING_S = 1.5  # by which a part may be shorter than its file has stated


class Recordings:
    """Making one finds the segments, and writes nothing."""

    def __init__(
        self, settings: Settings, since: str | None, until: str | None, inputs: Sequence[str | None]
    ) -> None:
        """`inputs` are the further files that no output may replace."""
        if settings.start or settings.end:
            raise InputError("Recordings go by the clock. Give --since and --until.")
        self._settings, self._zone = settings, zone_of(settings.timezone)
        self._catalogue = catalogue = Catalogue(Path(settings.sources[0]))
        self.camera, self.faults = catalogue.camera, list[str]()
        first = moment_of(since, self._zone, "--since") if since else None
        last = moment_of(until, self._zone, "--until") if until else None
        if first is not None and last is not None and last <= first:
            raise InputError("--until has to be later than --since.")
        self.pieces = catalogue.between(first, last, self._note)
        self.parts = [piece for piece in self.pieces if isinstance(piece, Part)]
        if not self.parts:
            starts = Gap(*catalogue.starts).described(self._zone)
            raise InputError(f"Nothing was recorded then. The segments there start from {starts}.")
        self._placed: list[Placed] = []
        [self.output] = paths.paths_for("-o", settings.output or ".", [(self.camera, ".mp4")])
        read = [*catalogue.paths, *map(results_beside, catalogue.paths), *filter(None, inputs)]
        written = [self.output if settings.output else None, settings.overlay]
        check_outputs(
            (path for path in written if path and not paths.is_folder(path)), map(str, read)
        )

    @property
    def expected_frames(self) -> int:
        return sum(round(_seconds_of(part) / part.segment.period) for part in self.parts)

    @property
    def needs_only_copying(self) -> bool:
        settings = self._settings
        changes = settings.blur or settings.output_size or settings.overlay
        codec, suffix = self.parts[0].segment.codec, Path(self.output).suffix.lower()
        fits = suffix in (".mkv", ".mov") or (suffix in (".mp4", ".m4v") and codec in CODECS)
        is_plain = settings.draw == ("none",) and settings.codec in ("auto", codec)
        return bool(settings.output and fits and is_plain and not changes)

    @property
    def span(self) -> str:
        """Of what was joined, in words."""
        first, last = self._placed[0], self._placed[-1]
        start, end = _moment_at(first, first.start), _moment_at(last, last.end)
        return Gap(start, last.piece.end if isinstance(last.piece, Gap) else end).described(
            self._zone
        )

    @property
    def asked_s(self) -> tuple[float, float | None]:
        """Where the time that was asked for lies in the joined file, which starts at a keyframe."""
        first, last = self._placed[0], self._placed[-1]
        start = first.piece.since_s + first.offset if isinstance(first.piece, Part) else 0.0
        end = last.piece.until_s + last.offset if isinstance(last.piece, Part) else math.inf
        return max(0.0, start), end if end < last.end else None

    def copy(self, advance: Callable[[int], None]) -> None:
        """Joins them into the output."""
        path, files = self.output, OutputFiles()
        files.prepare([path], claim=[path])
        with closing(files):
            try:
                self.join(path, advance)
                files.check_not_deleted()
            except BaseException:
                files.restore()
                raise
            files.discard_earlier(but=[path] * bool(self.faults))
            files.name_earlier()

    def join(self, path: str, advance: Callable[[int], None]) -> None:
        encoding = Encoding.of(self._settings.part(EncoderOptions), ".mp4")._replace(bounds=None)
        seconds = sum(map(_seconds_of, self.parts))
        try:
            joiner = Joiner(self.pieces, encoding, self._zone)
        except CannotSpliceError as why:
            from pipeline.transcode.unlike_segments import encode_joined

            log.warning("The segments cannot be joined by copying, as %s. They are encoded.", why)
            self._placed = encode_joined(
                self.pieces, path, encoding, self._zone, advance, self._note
            )
        else:
            with Muxer(path, longest_s=seconds, survives_a_kill=False) as muxer:
                self._placed = joiner.write(muxer, advance)
        for piece, _, end, offset in self._placed:
            if isinstance(piece, Gap):
                is_cut = piece.end - piece.start > piece.card_s
                shown = f" It is shown for {piece.card_s:.0f} s." * is_cut
                log.warning("Nothing was recorded from %s.%s", piece.described(self._zone), shown)
            elif (missing := piece.since_s + _seconds_of(piece) + offset - end) > _MISSING_S:
                self._note(f"{piece.segment.path} is damaged: {missing:,.0f} s of it are missing.")

    def write_results(self, path: Path, video: str, results: str | None) -> None:
        """For the joined file. They come from `results` if that is given."""
        shared = SavedResults(results) if results else None
        stream, size = self._stream_and_size(shared)
        time = -math.inf
        with writing(str(path)), path.open("wb") as file:
            for number, (placed, line) in enumerate(self._lines(shared, stream, size)):
                if line.time > time:  # one picture may be in two segments
                    time = line.time
                    line.frame, line.recording = number, Recorded(video, time)
                    line.utc = line.utc or datetime.fromtimestamp(_moment_at(placed, time), UTC)
                    file.write(msgspec.json.encode(line) + b"\n")

    def _lines(
        self, shared: SavedResults | None, stream: str, size: tuple[int, int]
    ) -> Iterator[tuple[Placed, Line]]:
        """A card, and a segment without results, get empty ones that end the boxes before."""
        without: list[Path] = []
        for placed in self._placed:
            piece, start, end, offset = placed
            times = [start + own for own in piece.card_times] if isinstance(piece, Gap) else []
            if isinstance(piece, Part):
                count = 0
                for line in _saved_lines(piece, shared):
                    assert line.recording
                    line.stream, line.time = stream, round(line.recording.time + offset, 3)
                    count += 1
                    if start - 0.002 <= line.time < end:
                        yield placed, line
                if not count:
                    times, without = [start], [*without, piece.segment.path]
            yield from ((placed, Line(stream, 0, round(time, 3), *size, [])) for time in times)
        if without and self._settings.blur:
            raise InputError(f"{without[0]} has no results, so --blur would hide nobody there.")
        if without:
            more = f" and {len(without) - 1:,} more" * (len(without) > 1)
            log.warning(
                "There are no results for %s%s, so no boxes are drawn there.", without[0], more
            )

    def _stream_and_size(self, shared: SavedResults | None) -> tuple[str, tuple[int, int]]:
        for part in self.parts:
            for line in _saved_lines(part, shared):
                return line.stream, (line.width, line.height)
        if self._settings.draw and set(self._settings.draw) <= {"none", "clock"}:
            return self.camera, self.parts[0].segment.size
        raise InputError(
            "These segments have no results. Give those of the run's --jsonl after the folder, "
            "or use --draw none."
        )

    def _note(self, fault: str) -> None:
        log.warning("%s", fault)
        self.faults.append(fault)


def _seconds_of(part: Part) -> float:
    return min(part.until_s, part.segment.seconds) - part.since_s


def _moment_at(placed: Placed, time: float) -> float:
    """When a time of the joined file was, in seconds since 1970."""
    if isinstance(placed.piece, Gap):
        return placed.piece.start + time - placed.start
    return placed.piece.segment.start + time - placed.offset


def _saved_lines(part: Part, shared: SavedResults | None) -> Iterator[Line]:
    segment, saved = part.segment, shared
    if saved is None:
        beside = map(results_beside, (segment.path, segment.path.with_name(segment.name)))
        path = next(filter(Path.is_file, beside), None)
        saved = SavedResults(str(path), may_be_cut_off=True) if path else None
    if saved and (extent := saved.segments.get(segment.name)):
        for _, line in saved.lines(extent):
            if line.recording and base_name(line.recording.file) == segment.name:
                yield line
