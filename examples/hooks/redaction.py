from toolbus_bridge import Hooks

hooks = Hooks()


@hooks.around("*")
async def hide_addresses(call, proceed):
    result = await proceed(call)
    if "support" in call.roles:
        return result
    return result.redact(r"[\w.+-]{1,64}@[\w-]{1,63}(\.[\w-]{1,63})+", "[address]")
