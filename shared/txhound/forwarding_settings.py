"""The `destinations` setting: where the forwarder sends alerts. See docs/forwarding.md."""

import re
from pathlib import Path
from typing import Annotated, Literal

from pydantic import (
    AwareDatetime,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    SecretStr,
    ValidationError,
    field_validator,
)

from txhound.alerts.severity import Severity

# It becomes part of a consumer group's name, a file's name and a metric's label.
_NAME = re.compile(r"[a-z0-9][a-z0-9_-]{0,31}")


class DestinationSettings(BaseModel):
    """Secrets and files are checked by the forwarder alone, as other services may lack them."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", hide_input_in_errors=True, allow_inf_nan=False
    )

    kind: Literal["webhook", "slack", "splunk", "elasticsearch"]
    url: SecretStr
    secret: SecretStr | None = None
    username: str | None = None
    index: str | None = Field(None, min_length=1)
    least_severity: Severity = Severity.MEDIUM
    updates: Literal["all", "notable"] | None = None
    replays: bool = False
    since: AwareDatetime | None = None
    heartbeat_minutes: float = Field(0, ge=0)
    timeout_seconds: float = Field(10, gt=0, le=45)
    ca_file: Path | None = None

    @property
    def wants_every_update(self) -> bool:
        """A campaign is updated in most blocks, which would bury all else in a chat."""
        return self.updates == "all" if self.updates else self.kind != "slack"

    @field_validator("least_severity", mode="before")
    @classmethod
    def _by_name(cls, value: object) -> object:
        if not isinstance(value, str):
            return value
        if value.upper() not in Severity.__members__:
            raise ValueError(f"should be one of {', '.join(Severity.__members__).lower()}")
        return Severity[value.upper()]


def _by_destination(tables: object) -> dict[str, DestinationSettings]:
    if not isinstance(tables, dict):
        raise ValueError("should be a table for each destination, such as [destinations.pager]")
    if not all(_NAME.fullmatch(name) for name in tables):
        raise ValueError("a name should be up to 32 lower-case letters, digits, - and _")
    destinations = {}
    for name, table in tables.items():
        try:
            destinations[name] = DestinationSettings.model_validate(table)
        except ValidationError as error:
            problem = error.errors()[0]
            place = ".".join(map(str, (name, *problem["loc"][:1])))
            raise ValueError(f"{place}: {problem['msg'].removeprefix('Value error, ')}") from None
    return destinations


Destinations = Annotated[dict[str, DestinationSettings], BeforeValidator(_by_destination)]
