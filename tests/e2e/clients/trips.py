"""The tool and the type that every client is given."""

from typing import Literal

import pydantic


class Trip(pydantic.BaseModel):
    city: str
    days: Literal[1, 2, 3]


def weather(city: str, days: int) -> str:
    """Gives the forecast."""
    return f"{days} days of rain in {city}"
