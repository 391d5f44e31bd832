"""The only truth: typed, hash-chained events in append-only streams, and blobs by hash.

`store.py` has the rules, over `sqlite.py` or `postgres/`. Blobs are in a local folder, or in `shared_blobs.py`'s store.

Imports `settings`, `home`, `errors` and `text`.
"""
