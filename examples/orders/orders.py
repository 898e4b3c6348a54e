"""A small MCP server for a shop's orders. It knows nothing of Twogate."""

import json
import threading
from pathlib import Path
from typing import Annotated, Any

from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from pydantic import Field

STORE = Path("orders.json")
FIRST_ORDERS = {
    "A-1042": {"item": "Desk lamp", "total": 49.0, "status": "paid", "address": "4 Mill Lane"},
    "B-2077": {"item": "Bookcase", "total": 180.0, "status": "shipped", "address": "9 Quay Road"},
}

Order = dict[str, Any]
OrderId = Annotated[str, Field(pattern=r"^[A-Z]-\d{4}$", description="For example A-1042")]

server = MCPServer("orders", log_level="WARNING")
store_lock = threading.Lock()  # the SDK runs each call in a thread


@server.tool()
def lookup_order(order_id: OrderId) -> Order:
    """Show an order and the changes made to it."""
    with store_lock:
        return find(load(), order_id)


@server.tool()
def update_order(
    order_id: OrderId,
    status: str | None = None,
    address: str | None = None,
    note: str | None = None,
) -> Order:
    """Change an order's status, delivery address or note."""
    given = {"status": status, "address": address, "note": note}
    change = {key: value for key, value in given.items() if value is not None}
    with store_lock:
        orders = load()
        order = find(orders, order_id)
        order.update(change)
        order["updates"].append(change)
        save(orders)
        return order


@server.tool()
def refund_order(order_id: OrderId, amount: Annotated[float, Field(gt=0)]) -> Order:
    """Pay some or all of an order's total back to the customer."""
    with store_lock:
        orders = load()
        order = find(orders, order_id)
        if amount > (left := order["total"] - sum(order["refunds"])):
            raise ToolError(f"Only {left:.2f} is left to refund on {order_id}.")
        order["refunds"].append(amount)
        save(orders)
        return order


def find(orders: dict[str, Order], order_id: str) -> Order:
    if order_id not in orders:
        raise ToolError(f"There is no order {order_id}.")
    return orders[order_id]


def load() -> dict[str, Order]:
    if STORE.exists():
        return dict(json.loads(STORE.read_bytes()))
    return {
        order_id: {"order_id": order_id, **order, "updates": [], "refunds": []}
        for order_id, order in FIRST_ORDERS.items()
    }


def save(orders: dict[str, Order]) -> None:
    draft = STORE.with_suffix(".tmp")
    draft.write_text(json.dumps(orders, indent=2) + "\n")
    draft.replace(STORE)


if __name__ == "__main__":
    server.run()
