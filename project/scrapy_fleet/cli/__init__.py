"""The `fleet` command: one module a command."""
