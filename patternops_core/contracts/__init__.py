"""The Plan, one small Protocol per capability, and the values and errors that cross them."""
