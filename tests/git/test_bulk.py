"""Huge files and heaps of files stay out of git, and the rest of the change goes on."""

import pytest
from group_kit import run_group
from harness import FIX, FIXED, Gate
from hypothesis import given, settings
from hypothesis import strategies as st

from pibridge.demo.scripted_model import bash, write
from pibridge.system import files
from pibridge.workspace import capture

LIMIT = "pibridge.workspace.capture.MAX_FILE_BYTES"


def test_bulk_is_left_out_and_named(each_account, request):
    world, count = each_account, 200_000 if request.node.get_closest_marker("thorough") else 21_000
    steps = [
        write("tool/main.py", "x"),
        bash("truncate -s 2G core.img; truncate -s 600M dump.sql; truncate -s 60M NOTES.md"),
        bash(f"mkdir tool/out; cd tool/out; seq -f f%g.txt {count} | xargs touch"),
    ]
    task = world.exec(world.script(*steps, FIX))
    assert task["status"] == "merged" and world.read("calc.py") == FIXED
    assert [file["path"] for file in task["files"]] == ["calc.py", "tool/main.py"]
    assert {(f["kind"], f["severity"]) for f in task["findings"]} == {("bulk", "minor")}
    named = ["NOTES.md", "core.img", "dump.sql", "tool/out"]
    assert sorted(finding["path"] for finding in task["findings"]) == named
    assert f"tool/out: Left out {count:,} new files" in world.cli("result", task["id"]).stdout
    sizes = world.git("cat-file", "--batch-all-objects", "--batch-check=%(objectsize)").split()
    assert max(map(int, sizes)) < 1000 and files.disk_use(world.repo / ".git") < 200_000


def test_it_is_left_out_when_a_dead_runners_work_is_saved(world):
    task_id = world.start(world.script(bash("truncate -s 2G core.img"), FIX, gate := Gate()))
    gate.wait()
    world.kill_runner(task_id)
    assert [finding["path"] for finding in world.result(task_id)["findings"]] == ["core.img"]
    assert world.json("merge", task_id)["status"] == "merged"


def test_the_worker_hears_of_it_if_the_check_needs_it(world):
    task = world.exec(
        world.script(bash("truncate -s 51M data"), FIX), "--rework=1", verify="ls data"
    )
    assert task["status"] == "verify_failed"
    assert "data is too much. Left out, since it gained 53 MB" in world.asked[-1].texts("user")[-1]


def test_a_large_file_may_be_edited_and_a_project_may_allow_bulk(world):
    size = world.set_constant(LIMIT, 2_000_000) + 1000
    world.commit({"large.csv": b"1,2\n" * (size // 4)})
    assert world.exec(world.script(bash("echo 3,4 >> large.csv"), FIX))["findings"] == []
    world.write({".pibridge.toml": 'allow = ["bulk"]'})
    assert world.exec(world.script(bash(f"truncate -s {size} data")))["files"][0]["path"] == "data"


def test_what_is_moved_is_no_bulk_and_what_bulk_was_made_from_stays(world):
    size = world.set_constant(LIMIT, 2_000_000) + 1000
    world.write({"large.csv": b"1,2\n" * (size // 4)})
    task = world.exec(world.script(bash("mkdir data; mv large.csv data"), FIX))
    assert (task["status"], task["findings"]) == ("merged", [])
    unpack = bash("truncate -s 1G large.tsv; rm data/large.csv NOTES.md")
    task = world.exec(f"Convert data/large.csv. {world.script(unpack)}")
    assert (task["status"], [file["path"] for file in task["files"]]) == ("merged", ["NOTES.md"])
    assert task["findings"][0]["message"].endswith("does not delete data/large.csv.")
    assert (world.repo / "data/large.csv").stat().st_size == size


def test_a_folder_of_any_size_can_be_moved():
    old, new = ({f"{top}/{n}": 20_000 for n in range(30_000)} for top in ("old", "new"))
    assert capture.find_bulk(new, {}, old, bool) == capture.BulkFiles()
    assert capture.find_bulk(new, {}, {}, bool).names == new.keys()


@pytest.mark.plain_workspace
def test_a_group_names_it_once(world):
    steps = {name: [bash(f"touch {name}; truncate -s 1G core")] for name in "abc"}
    report = world.cli("result", run_group(world, "abc", **steps)[0]["group"]).stdout
    assert report.count("core: Left out") == 1 and "(3 tasks)" in report


@settings(max_examples=30)
@given(
    form=st.sampled_from(["{}", "f{}.py", "src/{:x}.o", "out/{0}/{0}.py", "src/gen/{:x}/a.js"]),
    size=st.sampled_from([0, 1_000_000]),
    wanted=st.sets(st.sampled_from(["fix.py", "src/fix.py", "src/new/a.py", "README"]), min_size=1),
)
def test_the_work_beside_a_heap_is_spared(monkeypatch, form, size, wanted):
    monkeypatch.setattr(capture, "MAX_NEW_FILES", 500)
    heap = dict.fromkeys(map(form.format, range(400 if size else 2000)), size)
    added = heap | dict.fromkeys(wanted, 9)
    left_out = capture.find_bulk(added, {}, {}, {"", "src"}.__contains__).names
    assert not left_out & wanted and len(left_out) > 0.6 * len(heap)
