"""Talking to models: conversation types, three wires, providers and their quirks as data, retries and prices.

Imports `journal`, for the records that a reply is stored as.
"""
