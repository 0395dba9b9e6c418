"""The page as one document, with a policy that lets only its own style and script run."""

import base64
import hashlib
from importlib.resources import files

_FILES = {
    "style": ["style.css"],
    "script": [
        f"{name}.js"
        for name in (
            *("elements", "server", "picture", "wall", "yaml", "draft", "drawing", "editor"),
            *("camera", "events", "history", "main"),
        )
    ],
}
_POLICY = (
    "default-src 'none'; connect-src 'self'; img-src data: blob:; media-src blob:; "
    "frame-ancestors 'none'"
)


def page_and_policy() -> tuple[str, str]:
    folder = files("pipeline.site.web") / "page"
    page, policy = (folder / "index.html").read_text("utf-8"), _POLICY
    for tag, names in _FILES.items():
        text = "\n".join((folder / name).read_text("utf-8") for name in names)
        page = page.replace(f"<{tag}></{tag}>", f"<{tag}>{text}</{tag}>")
        digest = base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
        policy += f"; {tag}-src 'sha256-{digest}'"
    return page, policy
