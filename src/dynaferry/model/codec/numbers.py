"""Finding the numbers in an encoded item that need the general path."""

import re

# This finds a number that `model.numbers.number` might refuse or change.
has_non_plain_number = re.compile(
    rb'"N"\s*+:\s*+"(?!-?+(?:[1-9][0-9]{0,19}+|0)(?:\.[0-9]{1,16}+)?+")'
).search
_CANONICAL = rb'"(?:-?+(?:[1-9][0-9]*+|0(?=\.))(?:\.[0-9]++(?<!0))?+|0)"'
# This finds a valid number that `canonical` would change. The item must have no spaces.
has_other_spelling = re.compile(
    rb'"N(?:":(?=")(?!%b)|S":\[(?:%b,)*+(?!%b\]))' % ((_CANONICAL,) * 3)
).search
