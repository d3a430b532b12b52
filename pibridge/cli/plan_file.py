"""Reading `--plan FILE`: a JSON list, which may have comments, or `[[tasks]]` in TOML."""

import json
import re
import tomllib

from pibridge.cli import options
from pibridge.errors import UsageError
from pibridge.installer.formats import jsonc

# No line of JSON starts with a table's heading, a `#`, or a bare key.
_IS_TOML = r"(?m)^[ \t]*(\[\[?[ \t]*\w+[ \t]*\]|#|\w+[ \t]*=)"


def read(path: str) -> list[object]:
    text, name = options.text_of(path, "plan"), options.name_of(path)
    is_toml = path.endswith(".toml") or (not path.endswith(".json") and re.search(_IS_TOML, text))
    try:
        data = tomllib.loads(text) if is_toml else json.loads(jsonc.strict_form(text))
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{name} is not valid {'TOML' if is_toml else 'JSON'}: {error}.") from None
    if isinstance(data, dict):
        if other := next((key for key in data if key != "tasks"), None):
            raise UsageError(
                f"{name} has the key `{other[:100]}`, where only `tasks` can stand. Move it into a "
                "member, or give it as an option of the command."
            )
        data = data.get("tasks", [])
    if not isinstance(data, list):
        raise UsageError(f"{name} holds no list of tasks. In TOML, start each with [[tasks]].")
    return data
