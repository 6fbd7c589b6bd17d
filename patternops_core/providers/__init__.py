"""One folder per technology. Nothing imports these except through the registry."""
