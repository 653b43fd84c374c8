"""Made-up regions, stores and orders. The same id always gives the same data."""

import zlib
from typing import Any

REGIONS = 40_000
_CITIES = ("Zürich", "São Paulo", "Oslo", "Nairobi", "Kraków", "Osaka", "Lima", "Perth", "Québec", "Pune")
_STREETS = ("High St", "Mill Rd", "Park Ave", "Quay Ln", "Elm Way")


def region_ids() -> list[str]:
    return [f"{number:05}" for number in range(1, REGIONS + 1)]


def seed_of(text: str) -> int:
    return zlib.crc32(text.encode())


def region(region_id: str) -> dict[str, Any]:
    """About 600 bytes of JSON, with five stores."""
    seeds = [seed_of(f"{region_id}/{number}") for number in range(5)]
    stores = [
        {
            "store_id": f"{region_id}-{number}",
            "sales": seed % 9_000_000 / 100,
            "staff": seed % 60 + 2,
            "open": seed % 11 > 0,
            "address": {"street": f"{seed % 200 + 1} {_STREETS[seed % 5]}", "city": _CITIES[seeds[0] % 10]},
        }
        for number, seed in enumerate(seeds, 1)
    ]
    return {"region_id": region_id, "name": f"Region {region_id}", "stores": stores}


def orders(region_id: str) -> list[dict[str, Any]]:
    seeds = [seed_of(f"{region_id}#{number}") for number in range(seed_of(region_id) % 60 + 1)]
    return [
        {"order_id": f"{region_id}-{n:03}", "total": seed % 50_000 / 100} for n, seed in enumerate(seeds, 1)
    ]


def place(address: str) -> dict[str, Any]:
    seed = seed_of(address)
    return {
        "address": address,
        "lat": (seed % 120_000 - 60_000) / 1000,
        "lon": (seed % 359_999 - 180_000) / 1000,
    }


def matches(address: str) -> list[dict[str, Any]]:
    """One place for a street in a city that we know, two if it names no city, and otherwise none."""
    street, _, city = address.partition(", ")
    if not street.endswith(_STREETS):
        return []
    cities = [each for each in _CITIES if each == city] if city else _CITIES[:2]
    return [{"city": each} | place(f"{street}, {each}") for each in cities]
