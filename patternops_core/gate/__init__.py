"""Takes any batch through staging, judgement and commit."""
