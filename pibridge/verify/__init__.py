"""Everything that judges a tree. Start with `verifier`, which other packages ask for a result.

`check_runner` runs a check and remembers how it came out. `check_results` and `suite` say what a
run means. The others each answer one further question:

- `protection`: what would the tree be without the worker's edits to the tests?
- `diagnosis`: is a failure the fault of the set-up, and not of the change?
- `sensitivity`: does a check that passed use the changed files at all?
- `reproduction`: do the worker's own tests fail on the old code?
- `holdout`: what may a worker be told of a check that it does not see?
- `findings`: does the change do harm, or take a shortcut, that no check shows?
- `scope`: did it keep to the files that it was given?
- `conflicts`: did the worker resolve the conflicts that it was handed?
"""
