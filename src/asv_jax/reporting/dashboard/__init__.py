"""The static site that `asv publish` writes. The same results always give the same bytes."""
