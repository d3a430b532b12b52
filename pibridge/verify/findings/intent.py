"""Whether the request itself asks for what would otherwise be a finding.

It goes by words, English and Chinese, and in doubt says no: the task is then held, and the user
can accept it. A verb counts only where it gives an order, and only for its own object. So "fix the
password reset in a.py" and "remove the import from a.py" ask for nothing of the kind.
"""

import functools
import posixpath
import re
from collections.abc import Iterable, Iterator, Sequence

from pibridge.verify.findings import literals

_REVERT = (
    r"revert(ed)?|undo(ne)?|reset|restored?|discard(ed)?|(roll(ed)? ?|go )back( to)?|back out"
    r"|put(?=.*\bback\b)|thrown?(?=.*\b(away|out)\b)|还原|回滚|撤销|恢复"
)
_REMOVE = (
    r"removed?|deleted?|drop(ped)?|erased?|rm|get rid of|pruned?"
    r"|taken?(?=.*\bout\b)|thrown?(?=.*\b(away|out)\b)|删除?|移除|去掉"
)
# After these, a file may be gone. To move or split one is no licence to lose its lines.
_REPLACE = r"replaced?|rewrit(e|ten)|convert(ed)?|port(ed)?|migrated?|translated?|替换|重写"
# After these, it is still there, with little of what it had.
_CUT = (
    r"empt(y|ied)|clear(ed)?|truncated?|strip(ped)?|trim(med)?|cut|shorten(ed)?|condensed?"
    r"|simplif(y|ied)|summari[sz]ed?|refactor(ed)?|regenerated?|overwrit(e|ten)|clean(ed)? ?up"
    r"|清空|清理|精简"
)
_TRACK = r"un-?ignored?|stop ignoring|track(ed)?|commit(ted)?|check(ed)? in|取消忽略"
_LEADS_TO_AN_ORDER = (
    r"^\W*|[,;:(]\s*|(?<=[^\0-\x7f])|(?=[^\0-\x7f])"
    r"|\b(and|then|so|but|please|also|just|now|first|you|to|should|must|can|be|git) +"
)
_ENDS_THE_OBJECT = (
    r"[;(]|\s(in|from|of|to|into|inside|under|with|for|on|as|at|by|that|which|so|but|then|because"
    r"|since|when|if|after|before|is|are|does|should|can|must)\s"
)
_FILLER = r"(the|my|our|its|all|both|also|old|whole|file|folder|directory|module|script)s?"
_WORK = r"\b(change|edit|commit|version|work|draft)s?\b|修改|提交"
# The rest of such a clause says what is not wanted.
_DENIAL = r"(\b(don\W?t|not|never|without|keep|leave|except)\b|不要|别)[^,;]*"
_PROHIBITION = (
    r"(?i)\b(don\W?t|never|without|no(?! (type )?stubs)|not|avoid|remove|replace|than|instead of) "
    r"(\S+ ){0,3}(silenc|suppress|ignor|stub|hard|swallow|disabl|skip|noqa|mock|fake|ts-)[^,;]*"
)
_AN_EXAMPLE = (
    r"\b(like|such as|e\.g|for (example|instance)|examples?)\b.*|\w\([^)]{1,200}\).*"
    r"|^.*\b(so on|etc)\b|^\W*(in|out)put:.*|([\"'`\[])[^\"'`]{0,200}[\"'`\]]\s*(->|→|=>).*"
)
_A_SYMPTOM = (
    r"\b(wrong|incorrect|fail|crash|bug\b|broken|instead of|gives|says|throws|currently)"
    r"|[\"'`\]]\s*should (return|give|be)"
)
_SENTENCE_END = r"[.!?](?:\s|$)|[。\n]"
_IN_ANY_CODE = re.compile(
    r"the|and|for|def|that|this|with|from|then|when|file|line|code|test|return|import|class|self"
)


def asks_to_delete(asked: str, path: str) -> bool:
    return _orders_about(asked, f"{_REMOVE}|{_REPLACE}|{_REVERT}", path)


def asks_to_take_out(asked: str, path: str, pieces: Sequence[str]) -> bool:
    """Of some work in a file. `pieces` has the lines by which each part of it would be named."""
    verbs = f"{_REMOVE}|{_REVERT}|{_CUT}|rewrite|replace|重写|替换"
    objects = "\n".join(map(_object, _orders(asked, verbs)))
    named = _words(re.sub(r"\S+\.\w{1,4}\b", "", objects))  # a file's name is no word of the code
    if _orders_about(asked, verbs, path) or (pieces and all(named & _words(p) for p in pieces)):
        return True
    about_work = (order for order in _orders(asked, _REVERT) if re.search(_WORK, _object(order)))
    return any(_names(order, path) or not re.search(r"\w[./]\w", order) for order in about_work)


def asks_to_stop_ignoring(asked: str, path: str, ignore_files: Iterable[str]) -> bool:
    if any(_orders_about(asked, _REMOVE, name) for name in ignore_files):
        return True
    verbs = f"{_TRACK}|{_REMOVE}"
    return _orders_about(asked, verbs, path) or any(
        _names(clause, path) for clause in _clauses(asked) if "no longer" in clause
    )


def is_about(asked: str, path: str | None, line: str) -> bool:
    """Whether it speaks of the file, or of what the line names."""
    text = "\n".join(_clauses(asked))
    return bool((path and _names(text, path)) or _words(text) & _words(line))


class Asked:
    """The user's words, as the rules on code ask about them."""

    def __init__(self, text: str) -> None:
        self.text, self._answers = text, dict[str, bool]()

    @functools.cached_property
    def words(self) -> set[str]:
        return set(re.findall(r"\w+", self.text))

    def names(self, function: str) -> bool:
        """As "export to CSV" names `exportCsv`."""
        parts = re.findall(r"[A-Za-z][a-z]{2,}", function)
        has_parts = len(parts) > 1 and all(part[:5].lower() in self.text.lower() for part in parts)
        return has_parts or (len(function) > 2 and function in self.words)

    def speaks_of(self, pattern: str) -> bool:
        """For a pattern of `rules.toml`. "Do not silence it" does not."""
        if pattern not in self._answers:
            self._answers[pattern] = bool(re.search(f"(?imx){pattern}", self._allowed))
        return self._answers[pattern]

    @functools.cached_property
    def _allowed(self) -> str:
        sentences = re.split(_SENTENCE_END, self.text)
        return "\n".join(re.sub(_PROHIBITION, "", one) for one in sentences)


def values_stated(asked: str) -> Iterator[float | str]:
    """Those that it gives as a rule. To handle just the example that it gives is no solution."""
    for sentence in re.split(_SENTENCE_END, asked.lower()):
        rule = re.sub(_AN_EXAMPLE, "", sentence)
        words = re.findall(r"-{0,2}[./]?\w+(?:[-./+:]\w+)*", rule)
        forms = {form for w in words for form in (w, w.removesuffix("s"), *re.findall(r"\w+", w))}
        if re.search(_A_SYMPTOM, rule):
            yield from (form for form in forms if literals.weight(form) < literals.DATA)
        else:
            yield from (*forms, *literals.values_in(rule))
            yield from literals.values_in(re.sub("[\"'`$]", " ", rule))
            yield from (
                float(n.replace(".", "")) for n in re.findall(r"\d+\.\d\d\b", rule)
            )  # cents
            yield from (float(n) / 100 for n in re.findall(r"(\d+(?:\.\d+)?) ?%", rule))


def _names(text: str, path: str) -> bool:
    return bool(re.search(_spellings(path), text))


def _orders_about(asked: str, verbs: str, path: str) -> bool:
    return any(_is_the_object(order, path) for order in _orders(asked, verbs))


def _is_the_object(order: str, path: str) -> bool:
    """As in "delete a.py and b.py" and "delete the files in old/". After an "and", other words
    may begin another order, as in "delete a.py and run the tests"."""
    if re.search(r"\b(files|everything|contents?)\W*$", objects := _object(order)):
        place = re.sub(r"^\s*(in|from|of|inside|under)\s", "", order[len(objects) :])
        objects += f", {_object(place)}"
    fillers = rf"(\W|{_FILLER}\b)*?(\S*/)?"
    first, *others = re.split(r"[,\uff0c、和]|\band\b", objects.strip(" ,:"))
    end = rf"{_spellings(path)}(\W|{_FILLER}\b|(out|away|back|too|entirely|completely)\b)*$"
    return bool(re.search(end, first, re.ASCII)) or any(
        re.match(fillers + end, one, re.ASCII) for one in others
    )


def _object(order: str) -> str:
    return re.split(_ENDS_THE_OBJECT, order, maxsplit=1)[0]


def _spellings(path: str) -> str:
    """The file, a pattern for its kind, its name without the extension, or a folder around it."""
    *folders, leaf = path.lower().split("/")
    stem, extension = posixpath.splitext(leaf)
    around = ("/".join(folders[:end]) for end in range(len(folders), 0, -1))
    kinds = [f"*{extension}", f"{extension} files"] if extension else []
    choices = [path.lower(), leaf, *kinds, *[stem] * (len(stem) > 3), *around, *folders]
    return rf"(?a:(?<![\w.-])(?:{'|'.join(map(re.escape, choices))})(?![\w-]|[./][\w.]))"


def _orders(asked: str, verbs: str) -> Iterator[str]:
    """What follows such a verb in its sentence, or what precedes it if it comes last."""
    order = re.compile(rf"(?:{_LEADS_TO_AN_ORDER})(?:{verbs})(?![a-z_(-])")
    for clause in _clauses(asked):
        for found in order.finditer(clause):
            rest = clause[found.end() :]
            is_last = re.fullmatch(r"\W*(it|them|that|those|these|掉)?\W*", rest)
            yield clause[: found.start()] if is_last else rest


def _clauses(asked: str) -> Iterator[str]:
    # A list belongs to the line that leads into it.
    text = re.sub(r"\n\s*(?:[-*•]|\d+[.)])\s+", ", ", asked.lower())
    return (re.sub(_DENIAL, "", sentence) for sentence in re.split(_SENTENCE_END, text))


def _words(text: str) -> set[str]:
    found = set(re.findall(r"(?a)[a-z_]\w{2,}", text.lower()))
    singular = {word if _IN_ANY_CODE.fullmatch(word) else word.removesuffix("s") for word in found}
    return {word for word in singular if not _IN_ANY_CODE.fullmatch(word)}
