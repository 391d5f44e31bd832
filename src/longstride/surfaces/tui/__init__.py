"""The terminal app: a view of the journal, and a keyboard for a `Sitting`. It alone imports Textual.

`desk` holds the session, `story` folds its events into `blocks`, `feed` scrolls them, and `app` has the keys.
"""
