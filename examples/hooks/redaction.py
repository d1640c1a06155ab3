from toolbus_bridge import Hooks

hooks = Hooks()


@hooks.around("*")
async def hide_addresses(call, proceed):
    result = await proceed(call)
    # A tool needs its steps' results as they are, and its own result comes through here too.
    if call.outer or "support" in call.roles:
        return result
    # The look-behind and `++` keep its time linear, which matters for a long result.
    return result.redact(r"(?<![\w.+-])([\w.+-]++@[\w-]++(\.[\w-]++)+)+", "[address]")
