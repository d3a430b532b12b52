"""Everything that judges a tree. Start with `verifier`, which other packages ask for a result.

`runner` runs a check and `cache` remembers how it came out. `verdicts` and `suite` say what a run
means. The others each answer one further question:

- `protected`: what would the tree be without the worker's edits to the tests?
- `diagnosis`: is a failure the fault of the set-up, and not of the change?
- `sensitivity`: does a check that passed use the changed files at all?
- `checkout_paths`: would the check test the checkout's code in place of the task's?
- `resolution`: did the worker resolve the conflicts that it was handed?
"""
