"""Taking type tags out of text gives the plain JSON of the general path, or gives up."""

import json
import re

from hypothesis import example, given, strategies as st

from dynaferry.model.codec.unwrapping import unwrapped
from dynaferry.model.values import plain_json

NUMBERS = re.compile(rb'\{"N":"([1-9])"\}')
TAGS = ["S", "N", "M", "L", "BOOL", "NULL", "SS", "1"]
COMPACT = ",", ":"


def values(texts, others):
    leaves = st.sampled_from([{"N": "1"}, {"BOOL": True}, {"BOOL": False}, {"NULL": True}, *others])
    return st.recursive(
        leaves | st.fixed_dictionaries({"S": texts}),
        lambda inner: (
            st.fixed_dictionaries({"L": st.lists(inner, max_size=2)})
            | st.fixed_dictionaries({"M": st.dictionaries(texts, inner, max_size=2)})
        ),
        max_leaves=5,
    )


def both_paths(some, separators=COMPACT):
    encoded = [json.dumps(one, separators=separators).encode() for one in some]
    fast = unwrapped(encoded, NUMBERS)
    general = [json.dumps(json.loads(plain_json(one))) for one in some]
    return fast and [json.dumps(json.loads(text)) for text in fast], general


@given(st.lists(values(st.sampled_from([*TAGS, "", '"', "\\", "]", "é"]), []), max_size=3))
@example([{"M": {tag: inner}} for tag in TAGS for inner in ({"S": "1"}, {"BOOL": True}, {"L": []})])
@example([{"M": {"M": {"M": {"M": {"M": {}}}}}}])
def test_ordinary_values_take_the_fast_path_even_with_names_like_tags(some):
    fast, general = both_paths(some)
    assert fast == general


BRACKETS = st.lists(st.sampled_from('{}[]"\\'), max_size=3).map("".join)
OTHERS = [{"N": "01"}, {"B": "AA=="}, {"SS": ["a"]}, {"NS": ["1"]}]


@given(st.lists(values(BRACKETS, OTHERS), max_size=3), st.sampled_from([COMPACT, (", ", ": ")]))
@example([{"S": "}"}], COMPACT)
@example([{"S": "{]}"}], COMPACT)
@example([{"S": "{{}}"}], COMPACT)
@example([{"BOOL": True}], (", ", ": "))
def test_other_values_are_never_changed(some, separators):
    fast, general = both_paths(some, separators)
    assert fast in (None, general)
