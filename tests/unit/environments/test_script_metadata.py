"""The reader of a workload file's PEP 723 block."""

import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bench.environments import project_indexes
from bench.environments.script_metadata import parse_dependencies, split_requirements
from bench.environments.workload_file import read_workload
from bench.errors import UsageError
from support.factories.script_blocks import SMALL_WORKLOAD, format_block

# The reference implementation in PEP 723.
REFERENCE_PATTERN = re.compile(r"(?m)^# /// (?P<type>[a-zA-Z0-9-]+)$\s(?P<content>(^#(| .*)$\s)+)^# ///$")
REQUIREMENTS = st.builds(
    "{}{}{}".format,
    st.sampled_from(["six", "timm", "python-dateutil", "ruamel.yaml", "Foo_Bar"]),
    st.sampled_from(["", "[a]", "[a,b]"]),
    st.sampled_from(["", "==1.0", ">=1,<2", '; os_name == "posix"', " @ file:///wheels/a.whl#sha256=0"]),
)
CODE_LINES = st.lists(st.sampled_from(["", "import os", "x = '# ///'", "#!/usr/bin/env python"]), max_size=3)
COMMENT_LINES = st.lists(st.sampled_from(["#", "# note", "#  /// script", "# //"]), max_size=3)
TOML_TAILS = st.sampled_from(
    [[], [""], ["# comment"], ['note = """', "///", '"""'], ["[tool.ruff]", "fix = true"]]
)


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    """The reader searches the parents of a file for uv's configuration."""
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("header", "message"),
    [
        (format_block("a") + "\n" + format_block("b"), "line 5: a second script block"),
        (format_block("a") + format_block("b"), "line 4: a second script block"),
        (format_block(toml='requires-python = "3.12"'), "requires-python must be a version specifier"),
        (
            format_block("a", toml='[tool.uv.sources]\na = { path = "../a" }'),
            "tool.uv.sources is not supported",
        ),
        (format_block("a", toml='[[tool.uv.index]]\nurl = "https://a.invalid"'), "tool.uv.index is not"),
        (format_block("a", toml='tool.uv.index-url = "https://a.invalid"'), "tool.uv.index-url is not"),
        (format_block("a", toml='tool.uv.pip.find-links = ["wheels"]'), "tool.uv.pip is not"),
        (format_block("a", toml="tool.uv.no-index = true"), "tool.uv.no-index is not"),
        (format_block("a", toml='[[tool.pdm.source]]\nurl = "https://a.invalid"'), "tool.pdm.source is not"),
        ("\n# /// script\n# dependencies = [timm]\n# ///\n", r"not TOML.*line 3"),
        ("# /// script\n# dependencies = 'timm'\n# ///\n", "must be a list"),
        (format_block("--index-url elsewhere"), "is not a requirement"),
    ],
)
def test_invalid_block_is_refused(tmp_path, header, message):
    (tmp_path / "custom.py").write_text(header + SMALL_WORKLOAD)
    with pytest.raises(UsageError, match=message):
        read_workload(str(tmp_path / "custom.py"))


@pytest.mark.parametrize(
    "header",
    [
        format_block("a", toml='note = """\n///\n"""'),
        format_block("a") + "# A comment\n",
        format_block("a") + "# /// other\n# not TOML\n# ///\n",
        format_block(
            "a", toml='[tool.uv]\nexclude-newer = "2026-01-01"\n[tool.uv.sources]\n[tool.ruff]\nfix = true'
        ),
    ],
)
def test_valid_block_is_read(header):
    assert parse_dependencies("custom.py", header + SMALL_WORKLOAD) == ("a",)


@pytest.mark.parametrize("ending", ["", "\n# ///\n", "#no space\n# ///\n"])
def test_unclosed_block_is_ignored_with_a_warning(ending):
    with pytest.warns(UserWarning, match="script block is ignored"):
        assert parse_dependencies("custom.py", f'# /// script\n# dependencies = ["a"]\n{ending}') == ()


@pytest.mark.parametrize(
    ("config_name", "config"),
    [
        ("uv.toml", 'find-links = ["wheels"]'),
        ("pyproject.toml", '[[tool.uv.index]]\nurl = "https://a.invalid"'),
    ],
)
def test_project_index_is_not_silently_replaced(tmp_path, monkeypatch, config_name, config):
    for variable in project_indexes.INDEX_VARIABLES:
        monkeypatch.delenv(variable, raising=False)
    (tmp_path / config_name).write_text(config)
    name = str(tmp_path / "models" / "custom.py")
    with pytest.raises(UsageError, match=f"{config_name} selects a package index"):
        parse_dependencies(name, format_block("a"))
    assert parse_dependencies(name, format_block("a @ file:///a")) == ("a @ file:///a",)
    monkeypatch.setenv("UV_INDEX", "https://a.invalid")
    assert parse_dependencies(name, format_block("a")) == ("a",)


@settings(max_examples=60)
@given(
    requirements=st.lists(REQUIREMENTS, max_size=4),
    python_specifier=st.sampled_from(["", ">=3.12", "==3.13.*"]),
    prefix=CODE_LINES,
    comments=COMMENT_LINES,
    toml_tail=TOML_TAILS,
    suffix=CODE_LINES,
    trailing_whitespace=st.sampled_from(["", " ", "\r"]),
)
def test_generated_block_round_trips(
    requirements, python_specifier, prefix, comments, toml_tail, suffix, trailing_whitespace
):
    toml = [f'requires-python = "{python_specifier}"', "dependencies = ["]
    toml += [f"  {json.dumps(requirement)}," for requirement in requirements]
    block = [f"# {line}".rstrip() for line in ["/// script", *toml, "]", *toml_tail, "///"]]
    lines = [*prefix, *comments, *block, *comments, *suffix]
    assert REFERENCE_PATTERN.search("\n".join(lines))[0] == "\n".join(block)

    source = "\n".join(line + trailing_whitespace for line in lines)
    dependencies = parse_dependencies("custom.py", source)
    assert split_requirements(dependencies) == (tuple(sorted(requirements)), python_specifier)


@settings(max_examples=30)
@given(prefix=CODE_LINES, comments=COMMENT_LINES)
def test_toml_error_has_line_number_of_file(prefix, comments):
    lines = [*prefix, *comments, "# /// script", "# dependencies = [timm]", "# ///"]
    with pytest.raises(UsageError, match=rf"not TOML.*line {len(lines) - 1}\b"):
        parse_dependencies("custom.py", "\n".join(lines))
