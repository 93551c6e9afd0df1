"""The field types and base classes of all payloads."""

from typing import Annotated

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field

MAX_TEXT_LENGTH = 2000
Name = Annotated[str, Field(max_length=200)]
Text = Annotated[str, Field(max_length=MAX_TEXT_LENGTH)]
Count = Annotated[int, Field(ge=0, le=2**53)]
Score = Annotated[float, Field(ge=0, le=1)]
Amount = Annotated[float, Field(ge=0, le=1e15)]


class Payload(BaseModel):
    """A JSON object on the wire. Unknown keys are ignored, since a later release may add fields."""

    model_config = ConfigDict(populate_by_name=True, allow_inf_nan=False)


class Message(Payload):
    """The whole payload of one MQTT message."""

    version: int = Field(1, alias="schema", description="The schema version. Fields may be added within a version")

    def to_bytes(self) -> bytes:
        """Serialize the message as UTF-8 JSON."""
        return self.model_dump_json(by_alias=True).encode()


class TimestampedMessage(Message):
    """A message with the time at which the device created it."""

    time: AwareDatetime = Field(description="By the device's clock, in UTC")
    time_trusted: bool = Field(True, description="False until the device's clock has been synchronised")


class SequencedMessage(TimestampedMessage):
    """A message with a position in the device's journal."""

    # Optional, because messages that 0.1.0 left in an outbox have neither field.
    journal: Name | None = Field(None, description="The id of the device's journal. Null in a message created by 0.1.0")
    sequence: Count | None = Field(
        None, description="An event's sequence number in that journal; for a state, that of the last event it covers"
    )


class Event(SequencedMessage):
    """A message that waits in the outbox until the broker acknowledges it, and then stays in the device's journal."""

    id: Name = Field(description="Unique to the event, and the same on every redelivery")
    device: Name
    text: Text = Field("", description="A human-readable sentence")
