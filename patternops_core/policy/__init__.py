"""Every decision, as a pure function from facts to an action with its reason."""
