"""`fit`, and the kinds of head that it trains."""
