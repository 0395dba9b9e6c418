"""The endings by which pictures and videos are known."""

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
