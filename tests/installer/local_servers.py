"""Stand-ins for local model servers. Ollama's and llama.cpp's answers have the real ones' shapes;
LM Studio's follow its documentation."""

from servers import Server


class Ollama(Server):
    """It advertises 65,536 tokens, and runs a model with `context`."""

    CAN = {"coder:7b": ["completion", "tools"], "chat:latest": ["completion"], "e": ["embedding"]}

    def __init__(self, world, context=32768):
        self.context, self.running = context, set()
        cloud = {"name": "big:cloud", "remote_host": "elsewhere"}
        routes = {
            "/api/tags": {"models": [*({"name": name} for name in self.CAN), cloud]},
            "/api/show": lambda body: {
                "capabilities": self.CAN[body["model"]],
                "model_info": {"llama.context_length": 65536},
            },
            "/api/generate": lambda body: self.running.add(body["model"]) or {"done": True},
            "/api/ps": lambda _: {
                "models": [{"name": n, "context_length": self.context} for n in self.running]
            },
        }
        super().__init__(routes, world.model.script)
        world.env["OLLAMA_HOST"] = f"0.0.0.0:{self.server_port}"


def llama_cpp(world):
    listed = [{"id": "m.gguf", "owned_by": "llamacpp", "meta": {"n_ctx_train": 131072}}]
    props = {
        "default_generation_settings": {"n_ctx": 20480},
        "chat_template_caps": {"supports_tools": True},
    }
    server = Server({"/v1/models": {"data": listed}, "/props": props}, world.model.script)
    world.env["LLAMA_ARG_PORT"] = str(server.server_port)
    return server


def lm_studio(world, version="v1"):
    new = {
        "type": "llm",
        "key": "maker/model",
        "max_context_length": 131072,
        "capabilities": {"trained_for_tool_use": True},
        "loaded_instances": [{"config": {"context_length": 24000}}],
    }
    old = {"id": "maker/model", "capabilities": ["tool_use"], "loaded_context_length": 24000}
    listed = {
        "v1": {"models": [new, {"type": "embedding", "key": "e"}]},
        "v0": {"data": [old, {"type": "embeddings", "id": "e"}]},
    }
    server = Server({f"/api/{version}/models": listed[version]}, world.model.script)
    world.env["LMSTUDIO_BASE_URL"] = f"http://localhost:{server.server_port}/v1/"
    return server
