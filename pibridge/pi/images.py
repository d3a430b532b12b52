"""Images for a worker. They lie in the task's folder, and a message names them by their marks.

So an image goes wherever its message does: into a follow-up, through the inbox, or to a new model.
"""

import base64
import hashlib
import re
from collections.abc import Sequence
from pathlib import Path

from pibridge.errors import Refused
from pibridge.pi.json_lines import Record
from pibridge.system import files, paths

MOST = 40
_SIGNATURES = {
    "png": rb"\x89PNG\r\n\x1a\n",
    "jpeg": rb"\xff\xd8\xff",
    "gif": rb"GIF8[79]a",
    "webp": rb"(?s)RIFF....WEBP",
}
_MARK = r"\[image ([0-9a-f]{16}\.(\w+))\]"


def kind(data: bytes) -> str | None:
    """None unless it is in one of the formats that models take."""
    return next((name for name, start in _SIGNATURES.items() if re.match(start, data)), None)


def is_named_like_one(name: str) -> bool:
    return name.lower().endswith((".png", ".jpg", ".jpeg", ".gif", ".webp"))


def mark(image: bytes) -> str:
    return f"[image {_name(image)}]"


def keep(task_id: str, images: Sequence[bytes]) -> None:
    if images and len([*images, *_folder(task_id).glob("*")]) > MOST:
        raise Refused(f"A task takes {MOST} images at most. Start a new one.")
    for image in images:
        files.write_atomically(files.private_dir(_folder(task_id)) / _name(image), image)


def named_in(message: str, task_id: str) -> list[Record]:
    """As Pi takes them."""
    found = []
    for name, format in dict.fromkeys(re.findall(_MARK, message, re.ASCII)):
        if (path := _folder(task_id) / name).is_file():
            data = base64.b64encode(path.read_bytes()).decode()
            found.append({"type": "image", "data": data, "mimeType": f"image/{format}"})
    return found


def _name(image: bytes) -> str:
    return f"{hashlib.sha256(image).hexdigest()[:16]}.{kind(image)}"


def _folder(task_id: str) -> Path:
    return paths.task_dir(task_id) / "images"
