"""Requests to a run that serves."""

import json
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlsplit

TOKEN = "sesame"


def ask(run, path, method="GET", body=None, **headers):
    """The path goes as it is. The answer has its `body`, and `json` if it is that."""
    address = urlsplit(run.video.stats()["serving"])
    headers = {"Authorization": f"Bearer {TOKEN}"} | {
        k.replace("_", "-"): v for k, v in headers.items()
    }
    with closing(HTTPConnection("127.0.0.1", address.port, timeout=90)) as connection:
        connection.request(method, path, body and json.dumps(body), headers)
        with connection.getresponse() as answer:
            answer.body = answer.read()
    if answer.headers.get_content_type() == "application/json":
        answer.json = json.loads(answer.body)
    return answer
