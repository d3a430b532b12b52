"""The decisions whose input is open-ended, on generated input."""

import io
import json
import re
import subprocess
from collections import Counter

from hypothesis import given, settings
from hypothesis import strategies as st

from pibridge.pi import lines
from pibridge.repo import scope
from pibridge.report import steps, tables, tasks
from pibridge.routing import ladder
from pibridge.state.slots import Ticket, positions
from pibridge.system.shell import move_paths_in_script
from pibridge.task import (
    Attempt,
    Base,
    Change,
    Check,
    FileChange,
    Outcome,
    Plan,
    Request,
    Run,
    Status,
    Task,
    Verdict,
    View,
)

names = st.text("ab.[?]", min_size=1, max_size=2)
paths = st.lists(names, min_size=1, max_size=4)


@given(paths, paths)
def test_a_literal_scope_admits_exactly_what_lies_below_it(entry, path):
    assert scope.admits("/".join(entry), "/".join(path)) == (path[: len(entry)] == entry)


@given(st.lists(st.sampled_from(["a", "b", "*", "a*", "*b", "**"]), min_size=1, max_size=4), paths)
def test_stars_in_a_scope_match_as_a_regular_expression_does(entry, path):
    parts = ["([^/]+/)*" if part == "**" else part.replace("*", "[^/]*") + "/" for part in entry]
    expected = re.match("".join(parts), "/".join(path) + "/")
    assert scope.admits("/".join(entry), "/".join(path)) == bool(expected)


@given(st.lists(st.booleans(), max_size=12), st.integers(1, 4), st.integers(1, 2), st.randoms())
def test_slots_are_never_overdrawn_never_idle_and_first_come(is_local, workers, local, random):
    sizes = {"workers": workers, "local": local}
    line = [
        Ticket(str(number), sizes if wants_local else {"workers": workers}, False)
        for number, wants_local in enumerate(is_local)
    ]
    while line:
        may_run = {ticket.task for ticket, place in positions(line) if not place}
        line = [t._replace(granted=t.granted or t.task in may_run) for t in line]
        used = Counter(pool for ticket in line if ticket.granted for pool in ticket.sizes)
        assert all(used[pool] <= size for pool, size in sizes.items())
        for at, ticket in enumerate(line):
            if not ticket.granted:
                assert any(used[pool] == sizes[pool] for pool in ticket.sizes)
                assert not any(t.granted and t.sizes == ticket.sizes for t in line[at:])
        line.remove(random.choice([ticket for ticket in line if ticket.granted]))


models = st.sampled_from("abcde")
some_models = st.lists(models, unique=True).map(tuple)
failures = st.sampled_from(sorted(ladder.REWORKED | ladder.REPLACED))


@given(models, some_models, some_models, st.integers(0, 3), st.data())
def test_the_ladder_ends_and_keeps_to_the_configured_models(model, rungs, fallback, rework, data):
    plan = Plan("/", "implement", model, 1, (), ladder=rungs, fallback=fallback, rework=rework)
    rung, reworks, broken = ladder.first(plan), 0, set()
    while True:
        assert rung.model in {model, *rungs, *fallback} - broken
        status = data.draw(failures)
        if not (following := ladder.after(plan, rung, Outcome(status))):
            break
        if status in ladder.REPLACED:
            broken.add(rung.model)
        else:
            reworks += 1
            if following.model != rung.model:
                assert rungs.index(following.model) > rung.height
        rung = following
    assert reworks == rework if status in ladder.REWORKED else reworks <= rework


@settings(max_examples=25)
@given(st.text('a"\\\n\x00é😀', min_size=1, max_size=8), st.integers(0, 700_000), st.booleans())
def test_a_line_of_any_length_keeps_its_shape(piece, size, only_ascii):
    text = piece * (size // len(piece))
    sent = [{"type": "message_end", "text": text, "last": 1}, {"type": "agent_settled"}]
    stream = "".join(json.dumps(record, ensure_ascii=only_ascii) + "\n" for record in sent)
    first, second = lines.records(io.BytesIO(stream.encode()))

    assert (first["last"], second) == (1, sent[1])
    assert first["text"] == text or text.startswith(first["text"].removesuffix(" [cut]")[:-1])
    assert len(first["text"]) < 2 * lines.LONGEST_STRING


@settings(max_examples=60)
@given(st.text("a '\"$`\\;*(", min_size=1, max_size=6), st.sampled_from(["", "'", '"']))
def test_a_translated_path_stays_one_word_for_the_shell(name, quote):
    script = move_paths_in_script(f"printf %s {quote}/old/x{quote}", ["/old"], f"/new/{name}")
    assert subprocess.check_output(["/bin/sh", "-c", script], text=True) == f"/new/{name}/x"


texts = st.builds(
    lambda piece, count: piece * count,
    st.text("a \n\x1b\x07é", max_size=12),
    st.sampled_from([1, 20, 2000]),
)


@st.composite
def views(draw):
    check, status = Check(draw(texts)), draw(st.sampled_from(Status))
    files = (FileChange(draw(texts)[:4096], "added", 1, 0),) * draw(st.sampled_from([0, 1, 300]))
    task = Task(
        "t-3f9a2c",
        Request(draw(texts)),
        Plan("/", "implement", "p/m", 1, (), check=check),
        Run("work", "mark"),
        created=0,
        status=status,
        reason=draw(texts),
        attempts=(Attempt("provider/model", status),) * draw(st.integers(1, 40)),
        change=Change(Base("", ""), "", "", files, tuple(file.path for file in files)),
        verdict=Verdict(check, draw(st.sampled_from([0, 1, None])), draw(texts)),
        answer=draw(texts),
        commands=(draw(texts),) * 5,
        notes=(draw(texts),) * draw(st.integers(0, 5)),
    )
    return View(task)


@given(views())
def test_a_report_keeps_to_its_limit_and_to_plain_text(view):
    (text,) = tasks.reports([view], steps.MCP, 0)
    limits = {Status.MERGED: 800, Status.VERIFIED: 800, Status.ANSWERED: 10_000}

    assert len(text) <= limits.get(view.task.status, 3000)
    assert text.startswith(f"t-3f9a2c {view.task.status}")
    assert text.rpartition("\n")[2].startswith("Next: ")
    assert not re.search("[\x1b\x07]", text)


@settings(max_examples=20)
@given(views(), st.sampled_from([2, 5, 19, 40, 250]))
def test_a_reply_about_many_tasks_names_each_and_keeps_to_its_limit(view, count):
    reply = "\n\n".join(tasks.reports([view] * count, steps.MCP, 0))

    assert len(reply) <= 10_000
    assert len(re.findall(rf"(?m)^t-3f9a2c {view.task.status}", reply)) == count
    assert len(tables.status_for_host([view] * count, 0)) <= 10_000
