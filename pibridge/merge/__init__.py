"""All of merging. `queue` opens with the rules, and is the place to start reading."""
