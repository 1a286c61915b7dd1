"""The crawlers that `compare` runs. All but our own run in the peers' environment."""
