"""The live web page, metrics and health check."""
