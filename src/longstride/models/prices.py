"""Prices and windows from genai-prices, which is slow to import and so is imported only on use."""

import warnings
from functools import cache

from msgspec import Struct

from longstride.models.draft import Tokens


class Listing(Struct, frozen=True):
    price_list: str
    name: str
    window: int | None

    def cost(self, tokens: Tokens) -> float | None:
        from genai_prices import Usage, calc_price

        if tokens.input is None or tokens.output is None:
            return None
        try:
            with warnings.catch_warnings(action="ignore"):
                usage = Usage(
                    input_tokens=tokens.input,
                    cache_read_tokens=tokens.cache_read,
                    cache_write_tokens=tokens.cache_write,
                    output_tokens=tokens.output,
                )
                return float(calc_price(usage, self.name, provider_id=self.price_list).total_price)
        except ValueError:  # counts that contradict each other
            return None


@cache
def listing(price_list: str | None, name: str) -> Listing | None:
    if price_list is None:
        return None
    from genai_prices import Usage, calc_price

    try:
        found = calc_price(Usage(input_tokens=0, output_tokens=0), name, provider_id=price_list)
    except LookupError:
        return None
    return Listing(price_list, name, found.model.context_window)
