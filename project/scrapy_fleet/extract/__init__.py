"""Links, page fields and product data from HTML."""
