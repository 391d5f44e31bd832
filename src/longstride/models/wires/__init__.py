"""The three wires. Each turns a conversation into JSON and a stream's events into a draft, with no I/O."""

from longstride.models.providers import WireName
from longstride.models.wires.chat import Chat
from longstride.models.wires.messages import Messages
from longstride.models.wires.responses import Responses
from longstride.models.wires.wire import Wire

WIRES: dict[WireName, type[Wire]] = {"chat": Chat, "responses": Responses, "messages": Messages}
