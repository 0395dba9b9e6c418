"""The endings by which the formats of files are known."""

from pathlib import Path

from pipeline.errors import InputError

IMAGE_SUFFIXES = {
    *(".avif", ".bmp", ".heic", ".heif", ".jfif", ".jp2", ".jpeg", ".jpg", ".jxl", ".pgm"),
    *(".png", ".ppm", ".tif", ".tiff", ".webp"),
}
VIDEO_SUFFIXES = {
    *(".264", ".265", ".3gp", ".asf", ".avi", ".dav", ".flv", ".gif", ".h264", ".h265", ".hevc"),
    *(".ivf", ".m2ts", ".m4v", ".mjpeg", ".mjpg", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg"),
    *(".mts", ".mxf", ".ogv", ".ts", ".vob", ".webm", ".wmv", ".y4m", ".3g2", ".divx", ".dv"),
    *(".f4v", ".m2t", ".m2v", ".nut", ".qt"),
}
RESULTS_SUFFIX = ".results.jsonl"  # beside a segment of a recording
_OF_DATA = {
    *(".arrow", ".avro", ".csv", ".db", ".feather", ".h5", ".html", ".json", ".jsonl", ".ndjson"),
    *(".npy", ".npz", ".ods", ".orc", ".parquet", ".pdf", ".pkl", ".sqlite", ".tsv", ".xls"),
    *(".xlsx", ".xml", ".yaml", ".yml", ".7z", ".bz2", ".gz", ".xz", ".zip", ".zst"),
}
# By output: its format, and the endings that may stand for that.
TEXT_FORMATS = {
    "csv": ("CSV", (".csv",)),
    "mot": ("CSV", (".txt", ".csv")),
    "jsonl": ("JSON lines", (".jsonl", ".ndjson", ".json")),
    "objects": ("CSV or JSON lines", (".csv", ".jsonl", ".ndjson", ".json")),
    "report": ("JSON", (".json", ".jsonl")),
}


def check_format(output: str, path: object, place: str) -> object:
    """Refuses a name that promises another format. Any unknown ending will do."""
    (kind, own), suffix = TEXT_FORMATS[output], Path(str(path)).suffix.lower()
    if suffix not in own and suffix in _OF_DATA | IMAGE_SUFFIXES | VIDEO_SUFFIXES:
        raise InputError(f"{place}: this writes {kind}, not {suffix}. End its name in {own[0]}.")
    return path
