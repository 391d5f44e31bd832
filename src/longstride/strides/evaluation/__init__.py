"""`stride eval`: a suite of pinned tasks, run on any model and graded by checks that the agent never sees."""
