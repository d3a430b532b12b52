"""What all tasks have cost, by the local calendar day. It outlasts the tasks themselves."""

import time
from typing import NamedTuple

from pibridge.state.store import Store


class Spending(NamedTuple):
    store: Store

    def today(self) -> float:
        rows = self.store.query("SELECT dollars FROM spending WHERE day = ?", _today())
        return float(rows[0][0]) if rows else 0.0

    def add(self, dollars: float, day: str | None = None) -> None:
        if dollars > 0:
            upsert = "ON CONFLICT (day) DO UPDATE SET dollars = dollars + excluded.dollars"
            self.store.query(
                f"INSERT INTO spending VALUES (?, ?) {upsert}", day or _today(), dollars
            )


def _today() -> str:
    return time.strftime("%Y-%m-%d")
