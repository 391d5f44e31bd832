"""Language servers and the debugger."""
