"""The stage lifecycle, and the local runner."""
