"""Keeps the passwords of URLs, such as a seed's or a proxy's, out of every log line."""

from __future__ import annotations

import logging

from fleet_consumer.errors import redact


def _redact(record: logging.LogRecord) -> bool:
    try:
        message = record.getMessage()
    except (TypeError, ValueError, KeyError):
        return True  # the handler reports a malformed record
    if "@" in message and (clean := redact(message)) != message:
        record.msg, record.args = clean, None
    return True


def redact_logs() -> None:
    for handler in logging.getLogger().handlers:
        handler.addFilter(_redact)
