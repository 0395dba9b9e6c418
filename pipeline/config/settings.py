"""The one settings model behind flags, YAML keys and Python arguments."""

import os
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar, get_args

import msgspec
from msgspec import Meta

from pipeline.config.alerts import AlertSettings
from pipeline.config.cameras import CameraSettings
from pipeline.config.filters import Share
from pipeline.config.ground import GroundSettings
from pipeline.config.phrases import is_picture
from pipeline.config.shapes import Corners, Polygons, ShapeSettings, Tile

Part = TypeVar("Part")
Text = Annotated[str, Meta(min_length=1)]
Count = Annotated[int, Meta(ge=1)]
BatchSize = Annotated[int, Meta(ge=1, le=1024)]
Positive = Annotated[float, Meta(gt=0, le=1e30)]
Number = Annotated[float, Meta(ge=-1e30, le=1e30)]
SizeText = Annotated[str, Meta(pattern=r"^[1-9][0-9]{0,3}([xX×][1-9][0-9]{0,3})?\Z")]
Preset = Literal[
    "ultrafast", "superfast", "veryfast", "faster", "fast", "medium", "slow", "slower", "veryslow"
]
PRESETS: tuple[str, ...] = get_args(Preset)
REMEMBERING = (
    *("store", "store_retention", "webhook", "webhook_events", "webhook_headers"),
    *("record", "record_size", "clips", "clip_before", "clip_after"),
)
# Those that concern tracks and events, which single pictures do not have.
ANALYTICS = (
    *("track", "moving", "reid", "zones", "lines", "ground", "alerts", "recorded_at", "timezone"),
)
LIVE = (
    *REMEMBERING,
    "cameras",
    "realtime",
    "camera_timeout",
    "segment",
    "retention",
    "serve",
    "show",
    "token",
    "mqtt",
    "allowed_hosts",
    "ca_file",
    "tls_verify",
    "append",
    "latency",
    "workers",
    "ray",
)
OUTPUTS = ("output", "overlay", "blur", "jsonl", "csv", "report", "mot", "snapshots", "objects")
PATHS = (
    *("sources", "model", "labels", "calibration", "font", "ca_file", "store", "record", "clips"),
    *(output for output in OUTPUTS if output != "blur"),
)
FUNCTIONS = ("on_detect", "on_frame")
SECONDS = (
    *("camera_timeout", "latency", "segment", "duration", "start", "end"),
    *("clip_before", "clip_after"),
)
RETENTIONS = ("retention", "store_retention")
MAY_HOLD_SECRETS = (
    *("sources", "cameras", "model", "output", "mqtt", "token", "secondary", "reid"),
    *("ray", "webhook", "webhook_headers"),
)


def _about(
    description: str,
    value: str = "",
    short: str = "",
) -> Meta:
    return Meta(description=description, extra={"value": value, "short": short})


class Settings(msgspec.Struct, frozen=True, kw_only=True):
    """Every setting of a run. The annotations drive the checks, the flags and their help."""

    sources: Annotated[
        tuple[Text, ...],
        _about("Videos, images, folders, globs, camera URLs or numbers; - is standard input."),
    ] = ()
    cameras: Annotated[dict[str, CameraSettings] | None, _about("Cameras, by name.")] = None
    realtime: Annotated[bool, _about("Play video files at their own speed, like cameras.")] = False
    camera_timeout: Annotated[
        Annotated[float, Meta(gt=0, le=1000)],
        _about("Seconds of silence after which a camera counts as down.", "S"),
    ] = 5.0
    ca_file: Annotated[
        Text | None, _about("Certificates to trust for cameras and servers, in PEM.", "FILE")
    ] = None
    tls_verify: Annotated[
        bool | None, _about("false takes any certificate, and true none that is in doubt.", "BOOL")
    ] = None
    model: Annotated[
        Text | None,
        _about(
            "An ONNX or engine file, a URL, yolox-nano to yolox-x, or yunet. Default: DETR.",
            "MODEL",
            "-m",
        ),
    ] = None
    find: Annotated[
        tuple[Text, ...] | None,
        _about("In place of a model: what to find, in words or as pictures.", "'red car,tripod'"),
    ] = None
    output: Annotated[
        Text | None,
        _about(
            "Annotated video or images: a file, a folder, a {name} pattern, or a URL.", "PATH", "-o"
        ),
    ] = None
    segment: Annotated[
        Annotated[float, Meta(ge=1, le=1e9)] | None,
        _about("Cut live recordings into files this long. Default: 600 in a folder.", "S"),
    ] = None
    retention: Annotated[
        timedelta | None, _about("Delete segments and clips after this time, such as 7d.", "T")
    ] = None
    overlay: Annotated[
        Text | None,
        _about("The video as it is, with the boxes as subtitles: like -o, but .mkv.", "PATH"),
    ] = None
    blur: Annotated[
        tuple[Text | int, ...], _about("Hide these classes in the annotated output.", "a,b")
    ] = ()
    draw: Annotated[
        tuple[str, ...],
        _about(
            "Of boxes, labels, masks, keypoints, trails, zones, counts, clock and heatmap. "
            "Default: all but the last two.",
            "a,b",
        ),
    ] = ()
    caption: Annotated[
        Text | None, _about("A box's label, like '{label} {id} {score:.0%}'.", "TEMPLATE")
    ] = None
    colours: Annotated[
        str | dict[str, str], _about("By class or track, or like person=red,car=#2060ff.", "HOW")
    ] = "class"
    font: Annotated[Text | None, _about("A TrueType font for labels in other scripts.", "FILE")] = (
        None
    )
    codec: Annotated[
        Literal["auto", "h264", "hevc", "av1", "vp9"],
        _about("Of the annotated video. auto is h264, or vp9 in a .webm file."),
    ] = "auto"
    quality: Annotated[
        Annotated[int, Meta(ge=1, le=51)],
        _about("Of the annotated video, as x264's CRF: 1 is best, 51 smallest.", "CRF"),
    ] = 21
    preset: Annotated[
        Preset, _about("The encoder's speed, by x264's names from ultrafast to veryslow.", "NAME")
    ] = "veryfast"
    output_size: Annotated[
        SizeText | None,
        _about("Fit the annotated output into this, in its own shape.", "WIDTHxHEIGHT"),
    ] = None
    jsonl: Annotated[
        Text | None, _about("A JSON line for each frame; - is standard output.", "FILE")
    ] = None
    csv: Annotated[
        Text | None, _about("A row for each detection; - is standard output.", "FILE")
    ] = None
    report: Annotated[Text | None, _about("What became of every frame, as JSON.", "FILE")] = None
    append: Annotated[bool, _about("Go on in earlier JSON lines, CSV and MOT files.")] = False
    serve: Annotated[
        Annotated[str, Meta(pattern=r"^((\[[0-9a-fA-F:.]+\]|[\w.-]+):)?[0-9]{1,5}\Z")] | None,
        _about("A live page, metrics and events over HTTP.", "[HOST:]PORT"),
    ] = None
    show: Annotated[bool, _about("Open the live page in a browser.")] = False
    token: Annotated[
        Text | None,
        _about("Guards --serve. PIPELINE_TOKEN keeps it out of the process list.", "TEXT"),
    ] = None
    allowed_hosts: Annotated[
        tuple[Text, ...], _about("More names by which --serve may be reached.", "a,b")
    ] = ()
    mqtt: Annotated[
        Text | None, _about("Send results and events to mqtt://host:port/prefix.", "URL")
    ] = None
    store: Annotated[Text | None, _about("Keep events and counts in SQLite.", "FILE.db")] = None
    store_retention: Annotated[
        timedelta | None,
        _about("Delete stored events after this time, such as 90d. Counts stay.", "T"),
    ] = None
    webhook: Annotated[Text | None, _about("Post each alert there, as JSON.", "URL")] = None
    webhook_events: Annotated[
        tuple[Text, ...], _about("The types of event to post. Default: alert.", "a,b")
    ] = ()
    webhook_headers: Annotated[dict[str, str], _about("HTTP headers, by name.")] = {}
    record: Annotated[
        Text | None, _about("Copy the cameras' own video and sound into segments.", "DIR")
    ] = None
    record_size: Annotated[
        Annotated[int, Meta(ge=100_000)] | None,
        _about("Delete the oldest of these segments above this size, such as 500GB.", "SIZE"),
    ] = None
    clips: Annotated[Text | None, _about("Save a picture and a clip of each alert.", "DIR")] = None
    clip_before: Annotated[
        Annotated[float, Meta(ge=0, le=60)], _about("Seconds of a clip before its alert.", "S")
    ] = 5.0
    clip_after: Annotated[
        Annotated[float, Meta(ge=0, le=60)], _about("Seconds of a clip after its alert.", "S")
    ] = 5.0
    recorded_at: Annotated[
        Text | None, _about("When a file began, like '2026-01-31 14:00'. Default: its own.", "TIME")
    ] = None
    timezone: Annotated[
        Text | None, _about("Such as Europe/Berlin. Default: this machine's.", "NAME")
    ] = None
    device: Annotated[
        Annotated[str, Meta(pattern=r"^(auto|cpu|cuda|cuda:[0-9]{1,3}(,cuda:[0-9]{1,3})*)\Z")],
        _about("Where the model runs. Workers can share cuda:0,cuda:1.", "auto|cpu|cuda[:N]"),
    ] = "auto"
    workers: Annotated[
        Annotated[int, Meta(ge=1, le=1024)] | None,
        _about("Processes that share the work. Default: as many as are needed.", "N"),
    ] = None
    ray: Annotated[
        Text | None, _about("Place the workers on this Ray cluster, or on auto.", "ADDRESS")
    ] = None
    decoder: Annotated[
        Literal["auto", "nvdec", "cpu"],
        _about("On a GPU, auto adds idle cores to NVDEC when decoding is the limit."),
    ] = "auto"
    precision: Annotated[
        Literal["auto", "fp32", "fp16", "int8", "fp8"],
        _about("auto is int8 with a calibration table, else fp16 on a GPU and fp32 on a CPU."),
    ] = "auto"
    calibration: Annotated[
        Text | None, _about("Scales for int8, from pipeline calibrate.", "TABLE")
    ] = None
    batch: Annotated[
        BatchSize | None,
        _about("Most frames in one batch. Default: chosen for the device.", "N"),
    ] = None
    min_batch: Annotated[BatchSize, _about("Smallest batch of the engine.", "N")] = 1
    opt_batch: Annotated[
        BatchSize | None,
        _about("Batch that the engine is tuned for; --batch is then its largest.", "N"),
    ] = None
    workspace: Annotated[
        Annotated[int, Meta(ge=1, le=1 << 20)] | None,
        _about("Most GPU memory that one layer may borrow, in MiB.", "MIB"),
    ] = None
    family: Annotated[
        Text | None, _about("How to read the model's outputs. Default: recognised.", "NAME")
    ] = None
    head: Annotated[
        dict[str, Any] | None, _about("Where a detector's outputs keep what, if no family fits.")
    ] = None
    input_size: Annotated[
        SizeText | None,
        _about("For a model with a free size. Default: 640 on the long side.", "WIDTHxHEIGHT"),
    ] = None
    # Preprocessing. What is not stated is the family's own.
    input_channels: Annotated[Literal["rgb", "bgr"] | None, _about("Their order.")] = None
    input_range: Annotated[Positive | None, _about("The value of white: 1 or 255.")] = None
    input_mean: Annotated[tuple[Number, Number, Number] | None, _about("Subtracted.")] = None
    input_std: Annotated[tuple[Positive, Positive, Positive] | None, _about("Divides.")] = None
    input_fit: Annotated[
        Literal["stretch", "letterbox", "letterbox_top_left", "crop", "pad", "line"] | None,
        _about("How a picture of another shape is fitted."),
    ] = None
    input_pad: Annotated[
        Annotated[float, Meta(ge=0, le=255)] | None, _about("The letterbox's grey.")
    ] = None
    input_resize: Annotated[Literal["linear", "cubic"] | None, _about("The filter.")] = None
    input_crop: Annotated[
        Annotated[float, Meta(ge=0.1, le=1)] | None, _about("The share that a crop keeps.")
    ] = None
    top_k: Annotated[Count, _about("Classes that a classifier reports.", "K")] = 5
    depth_scale: Annotated[Positive, _about("Depth is this over the model's output.", "X")] = 1.0
    conf: Annotated[
        Share | dict[str, Share] | None,
        _about("Lowest score that is reported. Default: 0.25 for most models.", "X"),
    ] = None
    iou: Annotated[
        Share | None,
        _about("Overlap above which the weaker box of a class goes. Default: mostly 0.45.", "X"),
    ] = None
    classes: Annotated[
        tuple[Text | int, ...], _about("Report only these classes, by name or number.", "a,b")
    ] = ()
    rename: Annotated[dict[str, str], _about("New names for classes. Equal ones merge.")] = {}
    ignore: Annotated[Polygons, _about("Polygons in which boxes are dropped.")] = ()
    region: Annotated[Corners | None, _about("The rectangle that the model looks at.")] = None
    tile: Annotated[
        Tile | None, _about("Also look at tiles of this size, for small objects.", "PIXELS")
    ] = None
    secondary: Annotated[
        dict[str, dict[str, Any]], _about("Models that look at crops, by name and in order.")
    ] = {}
    max_detections: Annotated[
        Annotated[int, Meta(ge=1, le=10_000)], _about("Most boxes for one frame.", "N")
    ] = 300
    labels: Annotated[
        Text | tuple[Text, ...] | None,
        _about("Class names: one on each line, or YAML or JSON.", "FILE"),
    ] = None
    track: Annotated[bool, _about("Give each object an id that lasts.")] = False
    moving: Annotated[bool, _about("Leave out whatever has never moved.")] = False
    reid: Annotated[
        dict[str, Any] | None,
        _about("An embedding model that tells objects apart by their looks.", "MODEL"),
    ] = None
    zones: Annotated[dict[str, ShapeSettings], _about("Polygons to count in, by name.")] = {}
    lines: Annotated[dict[str, ShapeSettings], _about("Lines to count across, by name.")] = {}
    ground: Annotated[GroundSettings | None, _about("Points on the ground, for speeds.")] = None
    alerts: Annotated[dict[str, AlertSettings], _about("What to watch for, by name.")] = {}
    mot: Annotated[
        Text | None, _about("Tracks in MOTChallenge format: a file, a folder or a pattern.", "PATH")
    ] = None
    snapshots: Annotated[Text | None, _about("A folder for one crop of each track.", "DIR")] = None
    objects: Annotated[
        Text | None,
        _about("A row for each object, as CSV or JSON lines; - is CSV on standard output.", "FILE"),
    ] = None
    on_detect: Annotated[
        Any, _about("Your function, called with each frame before tracking.", "MODULE:FUNCTION")
    ] = None
    on_frame: Annotated[
        Any, _about("Your function, called with each frame before the outputs.", "MODULE:FUNCTION")
    ] = None
    every: Annotated[Count, _about("Analyse every Nth frame.", "N")] = 1
    max_fps: Annotated[
        Annotated[float, Meta(gt=0, le=1e6)] | None,
        _about("Analyse at most this many frames a second of each stream.", "N"),
    ] = None
    keyframes: Annotated[bool, _about("Decode and analyse keyframes only.")] = False
    motion: Annotated[bool, _about("Repeat the last result while nothing moves.")] = False
    latency: Annotated[
        Annotated[float, Meta(gt=0, le=60)] | None,
        _about("The delay that cameras can afford, such as 200ms. Batches get fuller.", "T"),
    ] = None
    max_frames: Annotated[Count | None, _about("Read at most N frames of each stream.", "N")] = None
    duration: Annotated[
        Positive | None,
        _about("Read S seconds of each file, and cameras for S seconds.", "S"),
    ] = None
    start: Annotated[
        Annotated[float, Meta(ge=0, le=1e30)] | None,
        _about("Begin each file at this time, such as 90, 5m or 1:30.", "T"),
    ] = None
    end: Annotated[Positive | None, _about("Stop each file before this time.", "T")] = None
    frame_rate: Annotated[
        Annotated[float, Meta(ge=0.001, le=1000)], _about("Frames a second of arrays and images.")
    ] = 25.0
    keep_frames: Annotated[bool, _about("Keep pictures, so that frame.image() works.")] = False

    def part(self, kind: type[Part]) -> Part:
        """The few values that a lower layer needs: a named tuple whose fields are settings."""
        return kind(*(getattr(self, name) for name in kind._fields))  # type: ignore[attr-defined]

    def __repr__(self) -> str:
        return "Settings(...)"  # they may hold secrets

    @property
    def is_tracking(self) -> bool:
        own = any(c.zones or c.lines or c.ground for c in (self.cameras or {}).values())
        shared = self.zones or self.lines or self.ground
        asked = self.track or self.moving or self.reid or self.mot or self.snapshots or self.objects
        return bool(asked or shared or own)

    @property
    def may_add_classes(self) -> bool:
        """Second models and the user's function may add boxes of any class."""
        return bool(self.secondary or self.on_detect)

    @property
    def all_alerts(self) -> list[AlertSettings]:
        own = (camera.alerts or {} for camera in (self.cameras or {}).values())
        return [alert for alerts in (self.alerts, *own) for alert in alerts.values()]

    @property
    def address_to_serve(self) -> str | None:
        return self.serve or ("0" if self.show else None)

    @property
    def output_folders(self) -> list[str]:
        """Those that get pictures or videos under names of the run's own choosing."""
        places = filter(None, (self.output, self.overlay, self.snapshots, self.record, self.clips))
        folders = [os.path.dirname(p.partition("{")[0]) if "{" in p else p for p in places]  # noqa: PTH120
        return folders + [str(own) for own in (Path(self.clips).glob("*/") if self.clips else ())]

    @property
    def input_files(self) -> list[str]:
        """Besides the sources."""
        paths = (self.model, self.labels, self.calibration, self.font, self.ca_file)
        others = [*self.secondary.values(), *(c.model or {} for c in (self.cameras or {}).values())]
        others.append(self.reid or {})
        more = (own.get(key) for own in others for key in ("model", "labels", "calibration"))
        pictures = filter(is_picture, self.find or ())
        return [path for path in (*paths, *more, *pictures) if isinstance(path, str)]
