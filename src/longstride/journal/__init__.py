"""The only truth: typed, hash-chained events in append-only streams, and blobs by hash.

Imports `settings`, `home`, `errors` and `text`.
"""
