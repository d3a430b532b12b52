"""A server that was started in the home folder or in `/` never works there by default."""

import anyio
import pytest
from mcp import MCPError, types
from mcp_client import host

from pibridge.demo.scripted_model import say

pytestmark = [pytest.mark.anyio, pytest.mark.plain_workspace]

each_protocol = pytest.mark.parametrize("mode", ["auto", "legacy"])
REMEDY = "Pass an absolute workdir"


def naming(uris):
    """A client's callback. The list may change between calls."""

    async def list_roots(context):
        return types.ListRootsResult(roots=[types.Root(uri=uri) for uri in uris])

    return list_roots


async def failing(context):
    return types.ErrorData(code=types.INTERNAL_ERROR, message="No roots today")


async def silent(context):
    await anyio.sleep_forever()


async def explored(world, h, **arguments):
    """The folder that a question was put in."""
    task_id = await h.start(world.script(say("Yes.")), mode="explore", **arguments)
    return world.result(task_id)["repo"]


@each_protocol
async def test_the_clients_only_root_is_the_default(world, mode):
    (project := world.folder / "my café 100%20").mkdir()
    (project / "sub").mkdir()
    roots = [project.as_uri()]
    async with host(world, cwd=world.home, mode=mode, list_roots_callback=naming(roots)) as h:
        assert await explored(world, h) == str(project)
        assert await explored(world, h, workdir="sub") == str(project / "sub")
        assert (await h.call("pi_status")).count(" answered ") == 1
        assert "no directory" in await h.refusal("pi_execute", task="x", workdir="a\0b")
        roots[:] = [world.repo.as_uri()]
        assert "No tasks here" in await h.call("pi_status")


@each_protocol
async def test_roots_that_name_no_single_project(world, mode):
    (link := world.folder / "link").symlink_to(world.home)
    repo, roots = world.repo.as_uri(), []
    remote = repo.replace("file://", "file://elsewhere")
    async with host(world, cwd="/", mode=mode, list_roots_callback=naming(roots)) as h:
        for roots[:] in (
            [],
            [repo, world.folder.as_uri()],
            [link.as_uri()],
            ["file:///"],
            [remote],
        ):
            assert REMEDY in await h.refusal("pi_execute", task="x", mode="explore")
    assert world.asked == []


@each_protocol
async def test_a_client_without_roots_must_give_a_workdir(world, mode):
    (link := world.folder / "link").symlink_to(world.home)
    world.env["HOME"] = str(link)
    async with host(world, cwd=world.home, mode=mode) as h:
        for workdir in ({}, {"workdir": ""}, {"workdir": "."}):
            assert REMEDY in await h.refusal("pi_execute", task="x", mode="explore", **workdir)
        assert await h.call("pi_status") == "No tasks in any repository."
        assert await explored(world, h, workdir=str(world.home)) == str(world.home)
        assert await explored(world, h, workdir=str(world.repo)) == str(world.repo)
        listed = await h.call("pi_status")
        assert "every repository" in listed and listed.count(" answered ") == 2


@pytest.mark.parametrize("callback", [failing, silent])
async def test_a_request_for_roots_that_comes_to_nothing(world, callback):
    async with host(world, cwd=world.home, mode="legacy", list_roots_callback=callback) as h:
        with anyio.fail_after(20):
            assert REMEDY in await h.refusal("pi_execute", task="x", mode="explore")


async def test_a_question_that_the_client_failed_to_answer_is_not_put_again(world):
    async with host(world, cwd=world.home, list_roots_callback=failing) as h:
        with pytest.raises(MCPError, match="No roots today"):
            await h.call("pi_execute", task="x", mode="explore")
        assert REMEDY in await h.refusal("pi_execute", task="x", mode="explore")


async def test_a_server_in_a_project_does_not_ask_for_roots(world):
    async with host(world, list_roots_callback=failing) as h:
        assert await explored(world, h) == str(world.repo)
