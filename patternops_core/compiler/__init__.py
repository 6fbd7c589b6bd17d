"""Turns a pipeline and a profile into a Plan."""
