"""From what is stated, at the top level and for a camera, to a stream's own settings."""

import logging
from collections.abc import Collection, Mapping
from typing import Any

from msgspec.structs import replace

from pipeline.config.cameras import CameraSettings
from pipeline.config.filters import DEFAULT, Conf
from pipeline.config.settings import Settings
from pipeline.config.shapes import MOST_SHAPES, ShapeSettings
from pipeline.core.detections import Labels
from pipeline.core.heads import BoxHead
from pipeline.core.stream_settings import ClassRule, Shape, StreamSettings
from pipeline.errors import InputError, nearest
from pipeline.models.model import Model
from pipeline.models.selection import ClassMap, ClassNames, new_class_names

log = logging.getLogger(__name__)

NOTHING_STATED = CameraSettings(url="")


class Resolver:
    """A camera's mappings and polygons add to the top level's; its numbers and lists replace them.

    Making one checks the top level against the model.
    """

    def __init__(self, settings: Settings, model: Model) -> None:
        self.names = ClassNames(model.labels)
        self.is_tracked = settings.is_tracking
        self._settings, self._model = settings, model
        self._finds_boxes = isinstance(model.head(), BoxHead)
        self._check_task(NOTHING_STATED)
        renamed = new_class_names(model.labels, settings.rename)
        with self.names.adding(renamed.values()) as labels:
            self._classes = ClassMap(model.labels, labels, renamed, settings.classes)
        self._rules: dict[bool, ClassRule] = {}  # the top level's, with tracking and without
        self.blurred = self._classes.ids(settings.blur)
        self._hidden = [i for i, new in enumerate(self._classes.becomes) if new in self.blurred]
        self.top_level = self.resolve(None)
        if self.blurred and (settings.every > 1 or settings.max_fps or settings.motion):
            flag = (
                "--every" if settings.every > 1 else "--motion" if settings.motion else "--max-fps"
            )
            log.warning("With %s, what moves between analysed frames can escape the blur.", flag)

    def check_stream_names(self, streams: Collection[str]) -> None:
        settings = self._settings
        for name, shape in (settings.lines | settings.zones).items():
            for stream in (stream for stream in shape.streams if stream not in streams):
                fault = f"{name} is for the stream {stream}, and there is none of that name."
                if settings.cameras is None and not settings.address_to_serve:
                    raise InputError(f"{fault} {nearest(stream, streams)}")
                log.warning("%s", fault)

    def resolve(self, stream: str | None, own: CameraSettings = NOTHING_STATED) -> StreamSettings:
        """Raises `InputError`, and has then changed nothing. None stands for every stream."""
        top, model = self._settings, self._model
        self._check_task(own)
        renamed = new_class_names(model.labels, top.rename | own.rename) if own.rename else {}
        with self.names.adding(renamed.values()) as labels:
            classes = self._classes
            if own.rename or own.classes is not None:
                renamed = renamed or dict(classes.renamed)
                wanted = top.classes if own.classes is None else own.classes
                classes = ClassMap(model.labels, labels, renamed, wanted)
            self._check_blur(classes, labels)
            shapes = self._shapes(stream, own, classes, labels)
            is_tracked = self.is_tracked or bool(shapes)
            rule = self._rule(classes, own.conf, is_tracked)
        ignore = tuple(map(Shape, (*top.ignore, *(own.ignore or ()))))
        if ignore and self.blurred and (stream is None or own.ignore):
            log.warning("What is in an area to ignore is not blurred.")
        motion = top.motion if own.motion is None else own.motion
        keyframes = top.keyframes if own.keyframes is None else own.keyframes
        max_fps = own.max_fps or top.max_fps
        return StreamSettings(rule, ignore, shapes, is_tracked, max_fps, motion, keyframes)

    def changed(self, own: CameraSettings, changes: Mapping[str, Any]) -> CameraSettings:
        """Zones and lines change one by one, by name. Other keys are replaced whole."""
        changes = dict(changes)
        for kind in (kind for kind in ("zones", "lines") if changes.get(kind)):
            shapes = dict(getattr(own, kind) or {})
            for name, shape in changes[kind].items():
                if shape is not None:
                    shapes[name] = shape
                elif shapes.pop(name, None) is None:
                    advice = nearest(str(name), shapes) if shapes else "It has none."
                    raise InputError(f"{name} is none of this camera's own {kind}. {advice}")
            if len(shapes) > MOST_SHAPES:
                raise InputError(f"A camera takes up to {MOST_SHAPES} {kind}. Remove some.")
            changes[kind] = shapes
        return replace(own, **changes)

    def _rule(self, classes: ClassMap, own: Conf | None, is_tracked: bool) -> ClassRule:
        usual = self._model.conf
        conf = usual if self._settings.conf is None else self._settings.conf
        if own is None and classes is self._classes:  # thousands of files share one
            if is_tracked not in self._rules:
                self._rules[is_tracked] = classes.rule(conf, usual, is_tracked=is_tracked)
            return self._rules[is_tracked]
        if isinstance(own, dict):
            own = (conf if isinstance(conf, dict) else {DEFAULT: conf}) | own
        return classes.rule(conf if own is None else own, usual, is_tracked=is_tracked)

    def _shapes(
        self, stream: str | None, own: CameraSettings, classes: ClassMap, labels: Labels
    ) -> dict[str, Shape]:
        def shared(shapes: dict[str, ShapeSettings]) -> dict[str, ShapeSettings]:
            return {
                n: s for n, s in shapes.items() if not (stream and s.streams) or stream in s.streams
            }

        zones = shared(self._settings.zones) | (own.zones or {})
        lines = shared(self._settings.lines) | (own.lines or {})
        if both := zones.keys() & lines.keys():
            raise InputError(f"{min(both)} is both a zone and a line. Rename one.")
        shapes = {}
        for name, stated in (lines | zones).items():
            # One for some streams only may name what their own `classes` and `rename` bring.
            if stream is None and stated.streams and self._settings.cameras:
                continue
            ids = classes.ids(stated.classes)
            if unseen := [labels[i] for i in ids if i not in classes.reported]:
                raise InputError(f"classes leaves out {unseen[0]}, which {name} counts. Add it.")
            shapes[name] = Shape(stated.points, ids, stated.anchor)
        return shapes

    def _check_task(self, own: CameraSettings) -> None:
        top, name = self._settings, self._model.name
        if self._finds_boxes:
            return
        if self.is_tracked or own.zones or own.lines:
            raise InputError(f"{name} finds no boxes, so nothing can be tracked.")
        if top.blur:
            raise InputError("--blur needs a model that finds boxes. Leave it out.")
        by_class = isinstance(top.conf, dict) or own.conf is not None
        for key in ("rename", "ignore", *["conf"] * by_class):
            if key == "conf" or getattr(top, key) or getattr(own, key):
                raise InputError(f"{name} finds no boxes, so {key} would do nothing. Leave it out.")

    def _check_blur(self, classes: ClassMap, labels: Labels) -> None:
        """No setting of a camera may uncover what the run hides."""
        for own_id in self._hidden:
            if (new := classes.becomes[own_id]) not in self.blurred:
                raise InputError(
                    f"rename makes {labels[own_id]} {labels[new]}, which --blur would miss."
                )
            if new not in classes.reported:
                raise InputError(
                    f"--classes leaves out {labels[new]}, so --blur would miss it. Add it."
                )
