"""The small program that starts commands within a sandbox. It imports the standard library alone, and little of it."""
