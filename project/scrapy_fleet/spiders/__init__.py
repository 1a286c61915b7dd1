"""The built-in spiders, and the link extractor that other spiders can borrow."""
