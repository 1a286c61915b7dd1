"""Filling a table that the user made, which is never altered.

Whole items and their bookkeeping go to a table of ours beside it, in the same transaction. That
one decides what is new, so a replay adds no row here either.
"""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import sqlalchemy as sa

from fleet_consumer.columns import KINDS, MISFIT, column_name, kind_of
from fleet_consumer.database import Database, RowsRefused
from fleet_consumer.entry import Entry
from fleet_consumer.layout import Layout


class UserTable:
    def __init__(self, database: Database, layout: Layout) -> None:
        self._database = database
        self._name = layout.user_table or ""
        self._columns = {c["name"]: c for c in layout.user_columns if not c.get("computed")}
        self._by_lower_case = {name.lower(): name for name in self._columns}

    def write(
        self, connection: sa.Connection, new: Iterable[Entry], rewritten: Iterable[Entry]
    ) -> None:
        to_insert = [*new, *(entry for entry in rewritten if not self._update(connection, entry))]
        # A column that an item has no field for keeps its default.
        by_columns = defaultdict(list)
        for entry in to_insert:
            values = self._values(entry)
            by_columns[tuple(values)].append(tuple(values.values()))
        for columns, rows in by_columns.items():
            sql = self._database.insert_sql(self._name, columns, upsert=True)
            connection.exec_driver_sql(sql, rows)

    def _update(self, connection: sa.Connection, entry: Entry) -> bool:
        """Give the entry's row its new values. Return False if it should be inserted instead."""
        if not entry.key_fields:
            return True  # a replay
        key = [self._column(field) for field in entry.key_fields]
        values = self._values(entry)
        if None in key:
            raise RowsRefused(
                f"table {self._name} has no column for the key {entry.key_fields}, "
                "so the row to update cannot be found"
            )
        quote, mark = self._database.quote, self._database.mark
        tests, arguments = [], list(values.values())
        for column in filter(None, key):
            tests.append(f"{quote(column)}={mark}")
            arguments.append(values[column])
            if self._database.is_mysql and isinstance(self._columns[column]["type"], sa.String):
                # The usual collations take /a and /A for the same URL.
                tests.append(f"CONVERT({quote(column)} USING utf8mb4) COLLATE utf8mb4_bin={mark}")
                arguments.append(values[column])
        changes = ",".join(f"{quote(column)}={mark}" for column in values)
        sql = f"UPDATE {quote(self._name)} SET {changes} WHERE {' AND '.join(tests)}"
        return connection.exec_driver_sql(sql, tuple(arguments)).rowcount > 0

    def _column(self, field: str) -> str | None:
        return self._by_lower_case.get(field.lower()) or self._by_lower_case.get(
            column_name(field, ()).lower()
        )

    def _values(self, entry: Entry) -> dict[str, Any]:
        values = {}
        for field, value in entry.fields.items():
            column = self._column(field)
            if column and (column not in values or column == field):
                values[column] = _cell(value, entry.types.get(field), self._columns[column]["type"])
        if not values:
            raise RowsRefused(f"no field of the item is a column of table {self._name}")
        return values


def _cell(value: Any, hint: str | None, column_type: Any) -> Any:
    """The value as the driver takes it. The database converts it further, or refuses the row."""
    if value is None:
        return None
    kind = kind_of(value, hint)
    if kind == "text" and isinstance(column_type, sa.DateTime):
        kind = kind_of(value, "datetime")  # stock scrapy-redis writes times as plain text
    if isinstance(column_type, sa.JSON):
        kind = "json"
    if kind in ("utc", "datetime", "bytes", "json") and not (
        kind == "utc" and isinstance(column_type, sa.String)
    ):
        with suppress(*MISFIT):
            if (cell := KINDS[kind].write(value)[0]) is not None:
                return cell
    if kind == "integer" and not -(2**63) <= value < 2**63:
        return str(value)
    return value
