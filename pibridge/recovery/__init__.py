"""Finding dead runners, saving their work, and removing what is no longer needed."""
