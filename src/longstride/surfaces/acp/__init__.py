"""`stride acp`: the app's conversation, for an editor that speaks the Agent Client Protocol."""
