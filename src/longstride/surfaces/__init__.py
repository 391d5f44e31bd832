"""Thin views of the journal and the loop, with no rules of their own. They may import any other package."""
