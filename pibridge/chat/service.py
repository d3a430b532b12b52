"""Running the chat until it is stopped. Its tasks go on without it."""

import asyncio
import logging
import os
import signal
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

from websockets.asyncio.server import Server, serve

from pibridge.chat.background import BackgroundTasks
from pibridge.chat.commands import CommandHandler
from pibridge.chat.onebot import LARGEST_FRAME, Bot
from pibridge.chat.outbox import Outbox, ResultWatcher
from pibridge.chat.records import ChatRecords
from pibridge.chat.replies import ChatRedactor, Replies
from pibridge.config import load_settings, parsing
from pibridge.config.chat import PATH, Chat
from pibridge.errors import PibridgeError, Refused
from pibridge.supervisor import chat_requests
from pibridge.system import files, paths
from pibridge.system.locks import try_lock

_THREADS = 64  # most of them would be waiting for an attachment
_TIDY_SECONDS = 3600


def run(say: Callable[[str], None]) -> None:
    settings = load_settings()
    chat = chat_requests.settings_of(settings)
    token = chat.actual_token()
    for number, group in chat.groups.items():
        chat_requests.checkout_of(number, group, settings)
        try:
            chat_requests.planned(number, group, "explore", settings)
        except PibridgeError as error:  # such as a model whose server is not up yet
            say(f"Warning: group {number} cannot be answered as things stand. {error}")
    for name in chat.token_variables():  # tasks get this process's environment
        os.environ.pop(name, None)
    if not (lock := try_lock(files.private_dir(paths.chat_dir()) / "lock")):
        raise Refused("Another `pibridge chat` is running. Stop it first: one serves all groups.")
    logging.getLogger("websockets").setLevel(logging.CRITICAL)  # a traceback for each port scan
    try:
        with closing(ChatRecords()) as records:
            asyncio.run(_serve(chat, token, records, say))
    finally:
        lock.release()


async def _serve(chat: Chat, token: str, records: ChatRecords, say: Callable[[str], None]) -> None:
    loop, stopped = asyncio.get_running_loop(), asyncio.Event()
    loop.set_default_executor(ThreadPoolExecutor(_THREADS))
    with suppress(NotImplementedError):  # on Windows, the loop takes no signal handlers
        loop.add_signal_handler(signal.SIGTERM, stopped.set)

    background_tasks, bot = BackgroundTasks(say), Bot(token, say)
    replies = {number: Replies(ChatRedactor(chat, number, token), chat) for number in chat.groups}
    outbox = Outbox(bot, records, background_tasks, chat.command)
    results = ResultWatcher(chat, records, outbox, replies, background_tasks)
    bot.on_event = CommandHandler(
        chat, bot, records, outbox, results, replies, background_tasks
    ).hear
    try:
        results.pick_up()
        background_tasks.start(results.follow())
        async with await _listening(chat, bot, say):
            while not stopped.is_set():
                with suppress(TimeoutError):
                    await asyncio.wait_for(stopped.wait(), _TIDY_SECONDS)
                async with background_tasks.outlasting("drop old records"):
                    records.forget_old()
    finally:
        await background_tasks.stop()


async def _listening(chat: Chat, bot: Bot, say: Callable[[str], None]) -> Server:
    host, port = chat.address
    try:
        server = await serve(
            bot.attend,
            host,
            port,
            process_request=bot.admit,
            max_size=LARGEST_FRAME,
            close_timeout=2,
        )
    except (OSError, UnicodeError) as error:
        raise parsing.cannot_listen(chat.listen, error) from None
    address = parsing.address_of(host, next(iter(server.sockets)).getsockname()[1])
    say(f"Listening at ws://{address}{PATH}. Stop with Ctrl-C.")
    return server
