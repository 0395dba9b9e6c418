"""Answers each picture that is posted with its boxes. Requests that come together share a batch.

python samples/service.py [PORT [MODEL]]
curl --data-binary @docs/sample.jpg 127.0.0.1:8000/detect
"""

import asyncio
import sys

import cv2
import numpy as np
from aiohttp import web

from pipeline import InputError, Predictor

port = int(sys.argv[1]) if sys.argv[1:] else 8000
model = sys.argv[2] if sys.argv[2:] else None


def decode(body):
    return cv2.imdecode(np.frombuffer(body, np.uint8), cv2.IMREAD_COLOR)


async def detect(request):
    try:
        image = await asyncio.to_thread(decode, await request.read())
        found = (await predict.submit(image)).detections
    except (cv2.error, InputError):
        raise web.HTTPBadRequest(text="Post a picture, such as a JPEG or a PNG file.") from None
    rows = zip(found.class_name, found.confidence.tolist(), found.xyxy.tolist(), strict=True)
    return web.json_response([{"label": n, "score": s, "box": box} for n, s, box in rows])


with Predictor(model, conf=0.8) as predict:
    app = web.Application(client_max_size=20 << 20)
    app.add_routes([web.post("/detect", detect)])
    web.run_app(app, host="127.0.0.1", port=port)
