"""What happens between a leased request and its response."""
