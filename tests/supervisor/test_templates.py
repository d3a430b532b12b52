"""A group's template and list: refused whole, or filled in with each item as plain text."""

import subprocess

import pytest
from group_kit import each, ends, run_group
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from pibridge.demo.scripted_model import write
from pibridge.errors import UsageError
from pibridge.model.request import Request
from pibridge.supervisor import groups
from pibridge.verify import scope

pytestmark = pytest.mark.plain_workspace

HOSTILE = 'it\'s "$(touch x)" `touch x` ; {} \\ #\n* $HOME'


@pytest.mark.parametrize(
    ("arguments", "listed", "said"),
    [
        (["Do {}", "--each-from", "-"], "\r\n \n", "is empty"),
        (["Do {}", "--each-from", "-"], "".join(f"{n}\n" for n in range(501)), "takes 500"),
        (["Do {}", "--each-from", "-"], "a\0b\0", "NUL"),
        (["Do {}", "--each-from", "-"], "caf\udce9\n", "not UTF-8"),
        (["Do {}", "--each-from", "missing.txt"], "", "Cannot read the list missing.txt"),
        (["-", "--each-from", "-"], "Do {}", "both the task and the list"),
        (["Do {{}}", "--each", "a", "--title", "{}"], "", "needs a {}"),
        (["Do {}", "--each", "a", "--each", " "], "", "Item 2"),
        (["Do {}", "--each", "a", "--verify", "cat '{}'"], "", "inside quotes"),
        (["Do {}", *each(["a", "../b"]), "--scope", "{}"], "", "outside"),
        (["Do {}", "--each", "a", "--after", "g-123456"], "", "no group"),
        (["-", *each(range(30))], "{}" + "x" * 900_000, "20,000,000"),
    ],
    ids=lambda value: (
        value if isinstance(value, str) and len(value) < 30 and value.isprintable() else ""
    ),
)
def test_a_bad_group_is_refused_whole(world, arguments, listed, said):
    done = world.cli("exec", *arguments, input=listed)
    assert done.returncode == 2 and said in done.stderr
    assert world.json("status") == [] and not world.asked


def test_a_list_is_read_as_people_save_it(world):
    (listed := world.folder / "list.txt").write_bytes("\ufeffa b\r\n\r\n\tcafé \r\na b\rc".encode())
    tasks = run_group(world, ["first"], "--each-from", listed)
    assert ends(tasks) == dict.fromkeys(["first", "a b", "café", "c"], "merged")


@pytest.mark.real_pi
def test_an_item_stays_text_everywhere(world):
    flags = "--scope", "{}", "--file", "{}", "--title", "Add {} {{}}"
    steps = {"a*": [write("ab", "")]}
    tasks = run_group(world, [HOSTILE, "a*"], *flags, verify="test -e {}", **steps)
    assert ends(tasks) == {HOSTILE: "merged", "a*": "out_of_scope"}
    assert tasks[1]["title"] == "Add a* {}" and world.read(HOSTILE) == f"{HOSTILE}\n"
    assert not list(world.folder.rglob("x"))


@pytest.mark.parametrize(
    "command",
    [
        *('echo "{}"', "echo 'a {}'", "echo `cat {}`", "echo \\{}", "echo ${}", "echo ${A:-{}}"),
        *('echo "$(echo "{}")"', "true # {}", "cat <<E\n{}\nE", "echo $(({}))", "echo $'\\'{}'"),
        "# don't\necho '{}'",
    ],
)
def test_a_place_where_quoting_would_not_hold_is_refused(command):
    with pytest.raises(UsageError, match="inside"):
        groups.member_requests(Request("x", verify=command), ["a"], None)


PIECES = ["{}", "{}", " ", " ", "'", '"', "\\", "$(echo ", ")", "`", "#", "\n", "$", "x", "echo "]


@settings(max_examples=200)
@given(st.lists(st.sampled_from(PIECES), max_size=10).map("".join))
def test_no_command_that_is_accepted_runs_its_item(rest):
    run = "echo RAN$((6*7)) >&2"
    item = f"'\"\n{run}\n$({run}) `{run}` ); {run}; \\"
    try:
        (request,) = groups.member_requests(
            Request("x", verify=f"echo {rest}"), [item], None
        ).values()
    except UsageError:
        assume(False)
    done = subprocess.run(["/bin/sh", "-c", request.verify], capture_output=True, env={}, cwd="/")
    assert b"RAN42" not in done.stderr


@pytest.mark.parametrize(
    ("command", "shell", "filled"),
    [
        ("find {} -exec cat {{}} +", None, "find 'it'\"'\"'s' -exec cat {} +"),
        ("echo \"a\" '#' $(cat {})", None, "echo \"a\" '#' $(cat 'it'\"'\"'s')"),
        ("Test-Path .\\{}", "pwsh", "Test-Path .\\'it''s'"),
    ],
)
def test_an_item_is_quoted_for_the_shell_in_use(command, shell, filled):
    assert (
        groups.member_requests(Request("x", verify=command), ["it's"], shell)["it's"].verify
        == filled
    )


def test_a_star_in_an_item_is_no_pattern():
    (entry,) = groups.member_requests(Request("x", scope=("{}/*.py",)), ["a*"], None)["a*"].scope
    assert scope.admits(entry, "a*/b.py") and not scope.admits(entry, "ab/b.py")
