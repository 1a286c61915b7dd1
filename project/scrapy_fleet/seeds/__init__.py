"""Seeds: what one is (record), and how the lists that people keep become seeds in Redis (load)."""
