from toolbus import PermissionDeniedError
from toolbus_bridge import Hooks

hooks = Hooks()


@hooks.around("pay*")
async def cap(call, proceed):
    amount = call.arguments["amount"]
    if amount > 500 and "finance" not in call.roles:
        raise PermissionDeniedError("Payments over 500 go through finance.")
    if amount > 10_000:
        return await proceed(call, approval="The amount is over 10,000.")
    return await proceed(call)
