"""The page as one document, with a policy that lets only its own style and script run."""

import base64
import hashlib
from collections.abc import Sequence
from importlib.resources import files

# Each part is a script, a style sheet and markup of that name, where it has them, in this order.
SITE_PAGE = (
    *("elements", "requests", "run", "times"),
    *("picture", "wall"),
    "add-camera",
    *("yaml", "draft", "merge", "drawing", "alert-form", "editor"),
    "camera",
    *("clips", "events", "objects", "history"),
    "main",
)
_TAGS = {"main": "html", "style": "css", "script": "js"}
_POLICY = (
    "default-src 'none'; connect-src 'self'; img-src data: blob:; media-src blob:; "
    "frame-ancestors 'none'"
)


def page_and_policy(parts: Sequence[str] = SITE_PAGE) -> tuple[str, str]:
    folder = files("pipeline.site.web") / "page"
    page, policy = (folder / "index.html").read_text("utf-8"), _POLICY
    for tag, suffix in _TAGS.items():
        paths = (folder / f"{part}.{suffix}" for part in parts)
        text = "\n".join(path.read_text("utf-8") for path in paths if path.is_file())
        page = page.replace(f"<{tag}></{tag}>", f"<{tag}>{text}</{tag}>")
        if tag != "main":
            digest = base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
            policy += f"; {tag}-src 'sha256-{digest}'"
    return page, policy
