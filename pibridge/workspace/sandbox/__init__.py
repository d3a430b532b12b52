"""The sandbox levels, one class for each. `base.Sandbox` says what a level must provide.

    overlay   `OverlaySandbox`   bubblewrap; the user's set-up shows through overlay mounts
    copy      `CopySandbox`      bubblewrap; the user's set-up is copied
    confined  `ConfinedSandbox`  as `none`, and the kernel holds a worker's tools to rules
    none      `NoSandbox`        plain processes in the worktree; the user's set-up is copied

`workspace.sandbox.self_test` picks the best one that works on this machine.
"""
