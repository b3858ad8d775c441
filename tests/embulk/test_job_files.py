from pathlib import Path

import pytest

import dynaferry
from dynaferry.base.errors import DynaferryError, RefusedError
from dynaferry.commands.embulk.job_file import read_job
from support.command import write

AWKWARD = "a: #b\nout: {table: '{{ env.HOME }}'} \"\\"


def rendered(text, **options):
    return read_job(Path(write("jobs/job.yml.liquid", text)), **options)


def refusal(text, *source):
    with pytest.raises(RefusedError) as caught:
        dynaferry.run(write("job.yml", text), *source)
    return str(caught.value)


def test_liquid_includes_comments_conditions_loops_and_filters(monkeypatch):
    monkeypatch.setenv("STAGE", "prod")
    write("jobs/shared/_out.yml.liquid", "out: {table: {{ name }}_{{ env.STAGE | upcase }} }\n")
    assert rendered(
        """{% comment %}in: nothing{% endcomment %}
# {% include 'absent' %}
# {{ env.ABSENT }}
exec: {max_threads: {{ env.ABSENT }} }
{% include 'shared/out', name: 'users' %}
{% capture both %}{{ env.STAGE }}-1{% endcapture %}
{% if env.ABSENT %}a: wrong{% elsif both == 'prod-1' %}a: {{ both | upcase }}{% endif %}
{% if env.ABSENT == nil and env.ABSENT != 'x' %}b: {{ env.ABSENT | default: 5 }}{% endif %}
{% assign names = 'x,y' | split: ',' %}
c:
{% for name in names %}
- {{ name }}
{% endfor %}
"""
    ) == {"out": {"table": "users_PROD"}, "a": "PROD-1", "b": "5", "c": ["x", "y"]}


@pytest.mark.parametrize(
    "liquid",
    [
        "{{ env.V }}",
        '"{{ env.V }}"',
        "{{ env['V'] | strip }}",
        "{% echo env.V %}",
        "{% liquid echo env.V %}",
        "{% assign v = env.V %}{{ v }}",
        "{% capture v %}{{ env.V }}{% endcapture %}{{ v }}",
        "{% include 'value' with env.V %}",
    ],
)
def test_a_value_from_the_environment_stays_text(monkeypatch, liquid):
    monkeypatch.setenv("V", AWKWARD)
    write("jobs/_value.yml.liquid", "{{ value }}")
    assert rendered(f"password: {liquid}") == {"password": AWKWARD}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: {{ env.ONE }}\nb: {{ env.TWO | upcase }}", "variable ONE .* variable TWO "),
        ("a: {{ env.ONE | default: bare }}", "'bare' has no value"),
        ("{% include 'db' %}", r"no jobs._db\.yml\.liquid"),
        ("a: hunter2\n{% iff %} hunter2", r"line 2, has Liquid"),
        ("a: {{ 'hunter2' | nosuch }}", "nosuch"),
        ("a: {% cycle env.PATH %}", "cycle"),
    ],
)
def test_faults_in_liquid_are_named_without_showing_secrets(text, message):
    with pytest.raises(DynaferryError, match=message) as caught:
        rendered(text)
    assert "hunter2" not in str(caught.value)


def test_an_input_that_is_stood_in_for_needs_no_variables():
    document = rendered("in: {password: {{ env.ABSENT }} }", with_input=False)
    assert document == {"in": {"parser": None}}


def test_a_yaml_merge_key_gives_defaults():
    assert rendered("a: &a {x: 1, y: 1}\nb: {<<: *a, y: 2}")["b"] == {"x": "1", "y": "2"}


def test_one_refusal_lists_all_that_is_unsupported():
    message = refusal("""
in:
  type: gcs
  parser: {type: csv, colour: red, charset: Klingon, columns: [{name: a, type: uuid}]}
filters: [{type: mask}, {type: typecast, columns: [{name: $.a.b, type: long}]}]
out: {type: dynamodb, table: users, primary_kee: id, speed: 9, mode: insert}
""")
    for name in ("gcs", "colour", "Klingon", "uuid", "mask", "$.a.b", "speed", "insert"):
        assert f"'{name}' is not supported" in message
    assert "Did you mean 'primary_key'?" in message
    assert "\n" not in message
    assert message.count("Did you mean") == 1
    assert "`dynaferry run job.yml SOURCE`" in message


def test_a_source_is_not_advised_where_it_would_not_help():
    assert "SOURCE" not in refusal("""
in: {type: file, path_prefix: a, parser: {type: csv, colour: red, columns: [{name: a, type: long}]}}
out: {type: dynamodb, table: users}
""")


def test_a_pattern_of_paths_is_read_in_javas_syntax(db):
    write("in/a.csv", "id\na\n")
    write("in/b.txt", "id\nb\n")
    table = db.create()
    job = """
        in: {type: file, path_prefix: in/, path_match_pattern: '%s',
          parser: {type: csv, skip_header_lines: 1, columns: [{name: id, type: string}]}}
        out: {type: dynamodb, table: %s}
    """
    assert "In `in`, the pattern '(csv' is not supported" in refusal(job % ("(csv", table.name))
    assert dynaferry.run(write("job.yml", job % ("(?<ending>csv)$", table.name))).written == 1
