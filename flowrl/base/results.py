"""What all results share."""

from dataclasses import asdict, dataclass
from typing import Any


@dataclass(frozen=True)
class Result:
    def as_dict(self) -> dict[str, Any]:
        """For JSON, without the results that were not measured."""
        return {name: value for name, value in asdict(self).items() if value is not None}
