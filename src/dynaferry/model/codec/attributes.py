"""Splitting an encoded item into its attributes, whose values stay encoded."""

import msgspec

raw_attributes = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
