from toolbus_bridge import Hooks

hooks = Hooks()


@hooks.around("*")
async def hide_addresses(call, proceed):
    result = await proceed(call)
    if "support" in call.roles:
        return result
    # The look-behind and `++` keep its time linear, which matters for a long result.
    return result.redact(r"(?<![\w.+-])([\w.+-]++@[\w-]++(\.[\w-]++)+)+", "[address]")
