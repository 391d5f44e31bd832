"""Running commands and checks on another machine, while the files are edited here.

A back end (`transports`, `ssh`) only starts a program there. That program is `far/`, which `bundle` sends over and a
`link` talks to. `machine` is one connection, `sync` and `repository` keep its mirror of the workspace in step,
`commands` run in its sandboxes, and `remote` is what a workspace holds from one connection to the next.
"""
