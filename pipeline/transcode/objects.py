"""A row for each object of saved results, and their totals, with no model and no video."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from pipeline.analytics.rows import Rows
from pipeline.config.settings import Settings
from pipeline.core.results import Counts
from pipeline.core.rows import Row, columns_for, row_of
from pipeline.errors import InputError, nearest
from pipeline.session.resolver import NOTHING_STATED
from pipeline.transcode.saved import Line, Lives, SavedResults
from pipeline.transcode.selection import Classes, Selector

MOVEMENT_COLUMNS = ("stream", "from", "to", "label", "count")


class Recount:
    """Saved ids stay. A stream that the settings give zones or lines is counted anew by those."""

    def __init__(self, settings: Settings, path: str, stream: str | None) -> None:
        self._settings, self._saved = settings, SavedResults(path)
        if stream is not None and stream not in self._saved.streams:
            advice = nearest(stream, self._saved.streams)
            raise InputError(f"{path} has no stream of that name. {advice}")
        self._streams = list(self._saved.streams) if stream is None else [stream]
        for name, shape in (settings.zones | settings.lines).items():
            if not any(map(shape.watches, self._saved.streams)):
                advice = nearest(shape.streams[0], self._saved.streams)
                raise InputError(f"{name} is for {shape.streams[0]}, which {path} lacks. {advice}")
        self._last_counts: Counts = {}
        self.totals: dict[str, Counts] = {}  # by stream, once its rows have been read

    def rows(self) -> Iterator[Row]:
        """Stream by stream, as their objects go."""
        for stream in self._streams:
            lines = (line for _, line in self._saved.lines(self._saved.streams[stream]))
            lives, select, life = Lives(), None, -1
            for line in (line for line in lines if line.stream == stream):
                if lives.of(line) != life:
                    yield from self._finish(stream, select)
                    select, life = self._selector(line, lives.number), lives.number
                assert select
                line.recording = None
                frame = select(line)
                self._last_counts = frame.counts or {}
                yield from self._rows_in(frame.events, stream, select)
            yield from self._finish(stream, select)

    def _selector(self, first: Line, life: int) -> Selector:
        settings, saved, stream = self._settings, self._saved, first.stream
        own = (settings.cameras or {}).get(stream, NOTHING_STATED)
        classes = Classes(saved, settings.rename | (own.rename or {}))
        extent, rows = saved.streams[stream], Rows(list(saved.notes))
        select = Selector(settings, own, stream, classes, saved, extent, rows=rows, life=life)
        if fault := select.misfit(first):
            raise InputError(fault)
        return select

    def _finish(self, stream: str, select: Selector | None) -> Iterator[Row]:
        if select:
            yield from self._rows_in(select.finish(), stream, select)
            totals = self.totals.setdefault(stream, {})
            for name, own in (select.counts or self._last_counts).items():
                earlier = totals.get(name, {}) if select.counts else {}
                totals[name] = {k: v + earlier.get(k, 0) * (k != "inside") for k, v in own.items()}

    def _rows_in(self, events: Iterable[Any], stream: str, select: Selector) -> Iterator[Row]:
        for event in (event for event in events if event.get("type") == "ended"):
            if row := row_of({"stream": stream} | event | select.ending_of(event)):
                yield self._zeros(select) | row

    def _zeros(self, select: Selector) -> Row:
        """For the saved zones and lines, unless new ones take their place."""
        saved = {} if select.shapes else self._last_counts
        lines = [name for name, own in saved.items() if "in" in own]
        names = columns_for((name for name in saved if name not in lines), lines, ())
        return {name: 0.0 if name.startswith("dwell.") else 0 for name in names}


def movements(rows: Iterable[Row]) -> list[Row]:
    """The turning table: the objects that were in a zone, by their first and their last."""
    keys = ((r["stream"], r["first_zone"], r["last_zone"], r["label"]) for r in rows)
    counts = Counter(key for key in keys if key[1] is not None)
    return [
        dict(zip(MOVEMENT_COLUMNS, (*key, n), strict=True)) for key, n in sorted(counts.items())
    ]
