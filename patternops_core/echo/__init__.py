"""The record of runs: state, counts, decisions and events."""
