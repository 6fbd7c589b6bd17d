"""The scrubber that needs nothing installed."""
