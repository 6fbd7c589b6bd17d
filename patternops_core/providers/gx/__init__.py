"""Great Expectations suites, translated into checks. Great Expectations itself is never imported."""
