"""Stands in for Pi where a test is about what becomes of a worker's edits, and not about Pi.

Pi takes most of a second to start. This speaks the part of its protocol that a plain task uses,
asks the same scripted model, and really carries out `read`, `write`, `edit` and `bash`. It has no
guard, masking, retries or packages: tests of those are marked `real_pi`.

It starts thousands of times, so it does without `json`, `socket` and `subprocess`, whose imports
would triple its cost.
"""

import _json
import _signal
import _socket
import os
import select
import sys


class Decoding:
    strict, object_hook, object_pairs_hook = True, None, None
    parse_int, parse_float, parse_constant = int, float, float


def loads(text):
    return _json.make_scanner(Decoding)(text.decode() if isinstance(text, bytes) else text, 0)[0]


def dumps(value):
    strings = _json.encode_basestring_ascii
    encode = _json.make_encoder(None, None, strings, None, ": ", ", ", False, False, True)
    return "".join(encode(value, 0))


CONFINE = loads(os.environ.get("PIBRIDGE_CONFINE", "{}"))


def option(name):
    return sys.argv[sys.argv.index(name) + 1] if name in sys.argv else None


def emit(kind, **fields):
    print(dumps({"type": kind, **fields}), flush=True)


def known_models():
    agent = os.environ.get("PI_CODING_AGENT_DIR") or os.path.expanduser("~/.pi/agent")
    with open(os.path.join(agent, "models.json")) as file:
        providers = loads(file.read())["providers"]
    return {
        f"{name}/{model['id']}": model | {"provider": name, "baseUrl": provider["baseUrl"]}
        for name, provider in providers.items()
        for model in provider["models"]
    }


def open_view():
    """As confine.js does."""
    if "relay" in CONFINE:
        os.chdir(os.path.dirname(CONFINE["socket"]))
        words = [*CONFINE["relay"], "hold", CONFINE["socket"]]
        CONFINE["view"] = f"/proc/{os.posix_spawn(words[0], words, {})}/cwd"
        while os.readlink(CONFINE["view"]) != "/":
            select.select([], [], [], 0.002)


def in_sandbox(path):
    return CONFINE.get("view", "") + os.path.abspath(path)


class Worker:
    def __init__(self):
        open_view()
        self.models = known_models()
        self.model = self.models.get(option("--model"))
        self.session, self.messages, self.prompts, self.unread = option("--session"), [], [], b""
        self.is_running = False
        if self.session and os.path.exists(self.session):
            with open(self.session) as file:
                header, *entries = map(loads, file)
            self.messages = [one["message"] for one in entries if "role" in one["message"]]
            os.chdir(header["cwd"])
            os.environ["PATH"] = loads(os.environ["PIBRIDGE_GUARD"])["variables"]["PATH"]

    def serve(self):
        while True:
            self.take_commands()
            if self.prompts:
                self.is_running = True
                self.run()
                self.is_running = False
                emit("agent_settled")

    def take_commands(self):
        if not (data := os.read(0, 1 << 20)):
            os._exit(0)
        *lines, self.unread = (self.unread + data).split(b"\n")
        for command in map(loads, lines):
            emit("response", id=command["id"], success=True, data=self.answer(command))

    def answer(self, command):
        if command["type"] == "prompt":
            is_first = not self.prompts and not self.is_running
            self.prompts.append(command["message"])
            return {"disposition": "started" if is_first else "queued"}
        return {
            "get_state": {"model": self.model, "messageCount": len(self.messages)},
            "get_available_models": {"models": list(self.models.values())},
            "get_session_stats": {"tokens": {}, "cost": 0},
        }.get(command["type"])

    def wait_for(self, descriptor):
        """Commands are answered meanwhile. An abort needs no more: the input closes after it."""
        while descriptor not in select.select([0, descriptor], [], [])[0]:
            self.take_commands()

    def run(self):
        call = None
        while call or self.prompts:
            while self.prompts:
                self.remember("user", self.prompts.pop(0))
                emit("message_end", message={"role": "user"})
            if call := self.ask_model():
                self.remember("tool", self.use(call["name"], loads(call["arguments"])))

    def remember(self, role, content):
        self.messages.append(message := {"role": role, "content": content})
        self.keep(message)

    def keep(self, message):
        with open(self.session, "a") as file:
            print(dumps({"message": message}), file=file)

    def ask_model(self):
        tools = [{"function": {"name": name}} for name in option("--tools").split(",")]
        body = dumps({"model": self.model["id"], "messages": self.messages, "tools": tools})
        server = _socket.socket()
        server.connect((b"127.0.0.1", int(self.model["baseUrl"].split(":")[2].split("/")[0])))
        server.sendall(f"POST / HTTP/1.0\nContent-Length: {len(body)}\n\n{body}".encode())
        self.wait_for(server.fileno())
        with open(server.detach(), "rb") as answer:
            chunks = [loads(line[6:]) for line in answer if line.startswith(b"data: {")]
        deltas, tokens = [chunk["choices"][0]["delta"] for chunk in chunks], chunks[-1]["usage"]
        usage = {"input": tokens["prompt_tokens"], "output": tokens["completion_tokens"]}
        cost = sum(count * self.model["cost"][side] for side, count in usage.items()) / 1e6
        self.remember("assistant", "".join(delta.get("content", "") for delta in deltas))
        usage["cost"] = {"total": cost}
        call = next((d["tool_calls"][0]["function"] for d in deltas if "tool_calls" in d), None)
        ending = {"stopReason": "toolUse"} if call else {}
        emit("message_end", message=self.messages[-1] | {"usage": usage} | ending)
        return call

    def use(self, tool, arguments):
        emit("tool_execution_start", toolName=tool, args=arguments)
        self.keep({"content": [{"type": "toolCall", "arguments": arguments}]})
        try:
            result = {"read": read, "write": write, "edit": edit, "bash": self.bash}[tool](
                **arguments
            )
        except (OSError, ValueError) as error:
            result = str(error)
        emit("tool_execution_end", result={"content": result})
        return result

    def bash(self, command):
        relay = CONFINE.get("relay")
        enter = [*relay, "run", CONFINE["socket"], os.getcwd()] if relay else []
        if "rules" in CONFINE:
            with open(CONFINE["rules"]) as file:
                enter = loads(file.read())["strict"]
        env = {name: os.environ[name] for name in CONFINE["shown"]} | CONFINE["variables"]
        with open(name := f"{self.session}.output", "w+b") as output:
            os.unlink(name)
            shell = start([*enter, "bash", "-c", command], env, output.fileno())
            while not os.waitpid(shell, os.WNOHANG)[0]:
                if select.select([0], [], [], 0.01)[0]:
                    self.take_commands()
            output.seek(0)
            return output.read().decode(errors="replace")


def start(words, env, output):
    """In a session of its own, which not every Python's `posix_spawn` can give."""
    if pid := os.fork():
        return pid
    try:
        os.setsid()
        for standard, descriptor in enumerate((os.open(os.devnull, os.O_RDONLY), output, output)):
            os.dup2(descriptor, standard)
        for ignored in (_signal.SIGPIPE, _signal.SIGXFSZ):  # by Python
            _signal.signal(ignored, _signal.SIG_DFL)
        os.execvpe(words[0], words, env)
    finally:
        os._exit(127)


def read(path):
    with open(in_sandbox(path), newline="") as file:
        return file.read()


def write(path, content):
    os.makedirs(os.path.dirname(in_sandbox(path)), exist_ok=True)
    with open(in_sandbox(path), "w", newline="") as file:
        file.write(content)
    return "Written."


def edit(path, edits):
    with open(in_sandbox(path), newline="") as file:
        text = file.read()
    for one in edits:
        before, after = text.split(one["oldText"])
        text = before + one["newText"] + after
    return write(path, text)
