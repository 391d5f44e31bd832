"""Importing this lets `read` follow references to todos, and costs nothing more."""

from longstride.tools import references

references.register("todo", "longstride.goals.recollection", listing="todos")
references.register("proof", "longstride.goals.recollection", listing="proofs")
