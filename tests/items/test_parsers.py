"""Seeded property tests for the small languages that users write."""

import re
from contextlib import suppress

import pytest
from hypothesis import given, strategies as st

from dynaferry import Shape
from dynaferry.base.errors import DynaferryError
from dynaferry.engine.encoding.key_mapping import KeyMapping
from dynaferry.model.keys import KeyAttribute, KeySchema
from dynaferry.model.templates import Template, parse_path, path_of_name
from dynaferry.model.updates import UpdateExpression
from support.generators import names, texts

columns = names.filter(lambda name: not set(name) & set("{}"))
noise = st.text("#:{}.\\ ,=+-()[]0abSETADD", max_size=20)


@given(st.lists(names, min_size=1, max_size=4))
def test_any_names_survive_as_a_path(parts):
    assert parse_path(".".join(map(path_of_name, parts))) == tuple(parts)


@given(
    texts, st.lists(st.tuples(columns, names, texts), max_size=3, unique_by=lambda hole: hole[0])
)
def test_a_template_keeps_its_literals_and_never_reads_values_as_syntax(start, holes):
    def escaped(text):
        return text.replace("{", "{{").replace("}", "}}")

    template = Template.parse(
        escaped(start) + "".join(f"{{{column}}}{escaped(after)}" for column, _, after in holes)
    )
    filled = template.fill({column: {"S": value} for column, value, _ in holes})
    assert filled == start + "".join(value + after for _, value, after in holes)


@given(
    st.lists(
        st.tuples(st.sampled_from(["set", "ADD", "remove", "Delete"]), columns),
        min_size=1,
        max_size=6,
    )
)
def test_any_name_works_in_an_update_and_never_reaches_the_expression(actions):
    forms = {"SET": "#{{{0}}} = :{{{0}}}", "REMOVE": "#{{{0}}}"}
    update = UpdateExpression.parse(
        " ".join(f"{c} " + forms.get(c.upper(), "#{{{0}}} :{{{0}}}").format(n) for c, n in actions)
    )
    assert set(update.names.values()) == {name for _, name in actions}
    assert set(update.columns.values()) == {name for clause, name in actions if clause != "remove"}
    assert set(re.findall(r"[#:]\w+", update.text)) == update.names.keys() | update.columns.keys()
    assert sorted(re.findall(r"[A-Z]+", update.text)) == sorted(
        {clause.upper() for clause, _ in actions}
    )
    assert re.fullmatch(r"(?:[A-Z ,=]|#n\d+|:v\d+)*", update.text)


@given(noise)
def test_noise_gets_a_message_or_a_result_that_binds_what_it_uses(text):
    with suppress(DynaferryError):
        assert all(parse_path(text))
    with suppress(DynaferryError):
        template = Template.parse(text)
        assert len(template.literals) == len(template.columns) + 1
    with suppress(DynaferryError):
        update = UpdateExpression.parse("SET " + text)
        assert (
            set(re.findall(r"[#:]\w+", update.text)) == update.names.keys() | update.columns.keys()
        )


def test_a_known_column_wins_over_punctuation():
    update = UpdateExpression.parse(
        "set #a-b = :a-b, #a.b = #a - :b, #geo:zone = :geo:zone", ["a-b", "a.b", "geo:zone", "b"]
    )
    assert list(update.names.values()) == ["a-b", "a.b", "a", "geo:zone"]
    assert update.text == "SET #n0 = :v0, #n1 = #n2 - :v1, #n3 = :v2"


@pytest.mark.parametrize(
    ("text", "idempotent"),
    [
        ("SET #a = :a REMOVE #b DELETE #c :c", True),
        ("SET #a = if_not_exists(#a, :a)", True),
        ("ADD #a :a", False),
        ("SET #a = #a - :a", False),
        ("SET #a = if_not_exists(#a, :z) + :a", False),
        ("SET #a = list_append(#a, :a)", False),
        ("SET #a = #b, #b = #a", False),
        ("REMOVE #a[0]", False),
    ],
)
def test_which_updates_may_be_sent_twice(text, idempotent):
    assert UpdateExpression.parse(text).idempotent == idempotent


def test_every_source_key_that_gives_a_target_key_is_found():
    source = KeySchema((KeyAttribute("a", "S"), KeyAttribute("b", "S")))
    target = KeySchema((KeyAttribute("pk", "S"),))
    mapping = KeyMapping.of(Shape(set={"pk": "K#{a}#{b}"}), source, target)
    assert mapping.source_keys(("K#x#y#z",)) == [("x", "y#z"), ("x#y", "z")]
    assert mapping.source_keys(("other",)) == []
