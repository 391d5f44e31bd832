"""`stride mcp`: proofs and goals for another agent. The caller is a model, so no argument carries authority."""
