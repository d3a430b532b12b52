"""Models on the user's own servers: Ollama, llama.cpp and LM Studio."""
