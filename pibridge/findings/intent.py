"""Whether the request itself asks for what would otherwise be a finding.

It goes by words, English and Chinese, and in doubt says no: the task is then held, and the user
can accept it.
"""

import posixpath
import re
from collections.abc import Iterable, Iterator

_REVERT = (
    r"\b(revert|undo|reset|restor|roll(ing)? ?back|back(ing)? out|go(ing)? back|discard|throw)"
    r"|\bput\b(?=.*\bback\b)|还原|回滚|撤销|恢复"
)
_REMOVE = (
    rf"{_REVERT}|\b(remov|delet|drop|eras|rm\b|strip|get(ting)? rid|clean ?up|prun|empt)"
    r"|\btake\b(?=.*\bout\b)|删|移除|去掉|清理"
)
# After these, a file may be gone. Its lines have not gone back to an older version.
_REPLACE = (
    r"\b(renam|mov(e|ing)|replac|rewrit|merg|combin|split|inlin|convert|port\b|migrat|translat)"
    r"|重命名|替换|重写"
)
_TRACK = r"\b(un-?ignor|stop ignoring|no longer|track|commit|check(ed)? in|remov|delet)|取消忽略"
# The rest of such a clause says what is not wanted.
_DENIAL = r"(\b(don\W?t|not|never|without|keep|leave|except)\b|不要|别)[^,;]*"
_SENTENCE_END = r"[.!?](?:\s|$)|[。\n]"
_IN_ANY_CODE = re.compile(
    r"the|and|for|def|that|this|with|from|then|when|file|line|code|test|return|import|class|self"
)


def asks_to_delete(asked: str, path: str) -> bool:
    return any(_is_the_object(clause, path) for clause in _after(asked, f"{_REMOVE}|{_REPLACE}"))


def asks_to_take_out(asked: str, path: str, lines: Iterable[str]) -> bool:
    """Of some lines of a file: to remove what they name, or to go back to an older version."""
    words = _words("\n".join(lines))
    for clause in _after(asked, _REMOVE):
        if words & _words(re.sub(_spellings(path), "", clause)) or _is_the_object(clause, path):
            return True
    for clause in _after(asked, _REVERT):
        is_about_work = re.search(r"\b(change|edit|commit|version|work|draft)|修改|提交", clause)
        if names(clause, path) or (is_about_work and not re.search(r"\w[./]\w", clause)):
            return True
    return False


def asks_to_stop_ignoring(asked: str, path: str, ignore_files: Iterable[str]) -> bool:
    removals = list(_after(asked, _REMOVE))
    if any(_is_the_object(clause, name) for clause in removals for name in ignore_files):
        return True
    return any(names(clause, path) for clause in _clauses(asked) if re.search(_TRACK, clause))


def names(text: str, path: str) -> bool:
    return bool(re.search(_spellings(path), text.lower()))


def _is_the_object(clause: str, path: str) -> bool:
    """As in "delete a.py" and "delete the files in old/", and not "delete a line from a.py"."""
    for found in re.finditer(_spellings(path), clause):
        before = clause[: found.start()]
        is_a_place = re.search(r"\b(in|from|of|to|into|inside|under)( the)? \W?$", before)
        if not is_a_place or re.search(r"\b(files|everything)\b", before):
            return True
    return False


def _spellings(path: str) -> str:
    """The file, a pattern for its kind, its name without the extension, or a folder around it."""
    *folders, leaf = path.lower().split("/")
    stem, extension = posixpath.splitext(leaf)
    around = ("/".join(folders[:end]) for end in range(len(folders), 0, -1))
    kinds = [f"*{extension}", f"{extension} files"] if extension else []
    choices = [path.lower(), leaf, *kinds, *[stem] * (len(stem) > 3), *around, *folders]
    return rf"(?a)(?<![\w.-])(?:{'|'.join(map(re.escape, choices))})(?![\w-]|[./][\w.])"


def _after(asked: str, verbs: str) -> Iterator[str]:
    """What follows such a verb in its sentence, or what precedes it if it comes last."""
    for clause in _clauses(asked):
        if found := re.search(verbs, clause):
            rest = re.sub(r"(?a)^\w*", "", clause[found.end() :])
            is_last = re.fullmatch(r"\W*(it|them|that|those|these|掉|除)?\W*", rest)
            yield clause[: found.start()] if is_last else rest


def _clauses(asked: str) -> Iterator[str]:
    # A list belongs to the line that leads into it.
    text = re.sub(r"\n\s*(?:[-*•]|\d+[.)])\s+", ", ", asked.lower())
    return (re.sub(_DENIAL, "", sentence) for sentence in re.split(_SENTENCE_END, text))


def _words(text: str) -> set[str]:
    found = set(re.findall(r"(?a)[a-z_]\w{2,}", text.lower()))
    singular = {word if _IN_ANY_CODE.fullmatch(word) else word.removesuffix("s") for word in found}
    return {word for word in singular if not _IN_ANY_CODE.fullmatch(word)}
