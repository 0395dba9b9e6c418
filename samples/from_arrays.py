"""Tracks objects in pictures that come from other code. OpenCV stands in for a camera's SDK.

python samples/from_arrays.py [VIDEO [MODEL]]
"""

import sys
from pathlib import Path

import cv2

from pipeline import Pipeline

source = sys.argv[1] if sys.argv[1:] else Path(__file__).with_name("clip.mp4")
model = sys.argv[2] if sys.argv[2:] else None
capture = cv2.VideoCapture(str(source))
rate = capture.get(cv2.CAP_PROP_FPS)


def pictures():
    image = None
    while (image := capture.read(image)[1]) is not None:  # one buffer, filled again each time
        yield image


with Pipeline(pictures(), model, conf=0.8, track=True, frame_rate=rate, max_frames=10) as video:
    for frame in video:
        found = frame.detections
        tracks = zip(found.class_name, found.tracker_id, strict=True)
        names = [f"{name} #{number}" if number > 0 else name for name, number in tracks]
        print(f"{frame.time:5.2f} s: {', '.join(names) or 'nothing'}")
