"""Warnings for buffers that a link's round trip has outgrown."""

from upn512.protocol import SwitchConfig


def sizing_warnings(config: SwitchConfig, link_delay: int) -> list[str]:
    """One message for each buffer that is too small for line rate, with the best value that is allowed."""
    sized = config.sized_for(link_delay)
    needed = sized.line_rate_sizes(link_delay)
    warnings = []
    for name in ("replay_bytes", "buffer_bytes"):
        size, best = getattr(config, name), getattr(sized, name)
        if needed[name] <= size:
            continue
        if needed[name] <= best:
            advice = f"set it to {best}"
        elif size < best:
            advice = f"no allowed size is enough, so for the best rate set it to {best}"
        else:
            advice = "it is at its limit, so only a shorter link or a narrower port reaches line rate"
        warnings.append(
            f"{name} = {size} is too small for line rate over links of {link_delay} cycles: {advice}"
        )
    return warnings
