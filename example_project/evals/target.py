"""What the evals call. `crumb.support:answer` serves text cases as it is; this adds chats, orders and tool calls."""

from typing import Any

from pytest_evalgate import Case, Reply, ToolCall

from crumb.support import respond


def reply(given: Any, case: Case) -> Reply:
    if isinstance(given, dict):  # the form on an order's page
        given = f"Order {given['order']}: {given['message']}"
    chat = given if isinstance(given, list) else [{"role": "user", "content": given}]
    response = respond(chat, case.metadata.get("customer"))
    return Reply(
        response.text,
        data={"orders": list(response.orders.values())},
        tool_calls=[ToolCall("find_order", {"number": number}) for number in response.orders],
    )
