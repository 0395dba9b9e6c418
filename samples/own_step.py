"""Drops small boxes, and adds each object's mean colour to out/colours.jsonl.

python samples/own_step.py [VIDEO [MODEL]]
"""

import math
import sys
from pathlib import Path

import cv2

from pipeline import Pipeline


def drop_small(frame):
    frame.detections = frame.detections[frame.detections.area > 900]


def add_colour(frame):
    image, colours = frame.image(), []
    for x1, y1, x2, y2 in frame.detections.xyxy:
        blue, green, red, _ = cv2.mean(image[int(y1) : math.ceil(y2), int(x1) : math.ceil(x2)])
        colours.append(f"#{round(red):02x}{round(green):02x}{round(blue):02x}")
    frame.detections.data["colour"] = colours


# So that the command can import them too: --on-frame samples/own_step.py:add_colour
if __name__ == "__main__":
    source = sys.argv[1] if sys.argv[1:] else Path(__file__).with_name("clip.mp4")
    model = sys.argv[2] if sys.argv[2:] else None
    steps = {"on_detect": drop_small, "on_frame": add_colour}

    for frame in Pipeline(source, model, conf=0.8, every=20, jsonl="out/colours.jsonl", **steps):
        found = frame.detections
        for name, colour in zip(found.class_name, found.data["colour"], strict=True):
            print(f"{frame.time:5.2f} s: {name} {colour}")
