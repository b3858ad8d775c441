"""The attributes of an encoded item, with their values still encoded."""

import msgspec

raw_attributes = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
