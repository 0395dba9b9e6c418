"""Pictures with results drawn on them: as video files, images, segments or a published stream."""
