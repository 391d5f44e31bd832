"""Running commands within stated rules.

`rules` says what may be reached and `backends` turns that into a launch. `process` is our end of a running sandbox;
`inside/` is the other end. `lookup` finds the programs that run outside it.
"""
