"""Tests that the documentation matches the repository: links, quoted code and function signatures."""

import inspect
import re
import textwrap
from annotationlib import Format
from pathlib import Path

import pytest

import livefaces
from livefaces.recognition.recogniser import Recogniser

REPOSITORY_ROOT = Path(__file__).parent.parent
MARKDOWN_PATHS = [
    *REPOSITORY_ROOT.glob("*.md"),
    *REPOSITORY_ROOT.glob("docs/*.md"),
    REPOSITORY_ROOT / "gallery/README.md",
    REPOSITORY_ROOT / "livefaces/data/README.md",
]
# For each documentation page, the heading at which its API reference starts; the reference runs to the page's end.
API_REFERENCE_HEADINGS = {"docs/python.md": "## Sources", "docs/videos.md": "## From Python"}
# The classes whose methods the API reference documents without the class name, as in `enrol(name, ...)`.
UNQUALIFIED_METHOD_CLASSES = [livefaces.People, livefaces.Output, livefaces.View]
# Code spans in the API reference that are example calls, and so are not checked as function signatures.
EXAMPLE_CALLS = {"cv2.setNumThreads(1)", "origin.date(visit.start)"}


def get_heading_anchors(markdown_path):
    headings = re.findall(r"^#+ (.*)", markdown_path.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def find_documented_signatures():
    """Yield the name and parameter list of each signature in the API references.

    `Report(folder).name(stranger)` yields both `Report` and `Report.name`.
    """
    for relative_path, heading in API_REFERENCE_HEADINGS.items():
        _, reference_text = (REPOSITORY_ROOT / relative_path).read_text("utf-8").split(f"\n{heading}\n")
        text_without_code_blocks = re.sub(r"```.*?```", "", reference_text, flags=re.DOTALL)
        for inline_code in re.findall(r"`([^`]+)`", text_without_code_blocks):
            if inline_code in EXAMPLE_CALLS:
                continue
            qualified_name = ""
            for name, parameter_list in re.findall(r"([\w.]+)\(((?:[^()]|\(\))*)\)", inline_code):
                qualified_name += name
                yield qualified_name, parameter_list


def resolve_documented_name(qualified_name):
    """Return the livefaces callable named `qualified_name`. A lower-case prefix, as in `people.list`, is a class."""
    class_qualifier, _, name = qualified_name.rpartition(".")
    if class_qualifier:
        return getattr(getattr(livefaces, class_qualifier[0].upper() + class_qualifier[1:]), name)
    if name in livefaces.__all__:
        return getattr(livefaces, name)
    (method,) = [getattr(cls, name) for cls in UNQUALIFIED_METHOD_CLASSES if hasattr(cls, name)]
    return method


def parse_parameter_list(parameter_list):
    """Return the positional and the keyword-only parameter names in `parameter_list`, such as "a, *b, c=1"."""
    positional_names = []
    keyword_only_names = []
    destination_list = positional_names
    for parameter in filter(None, parameter_list.split(", ")):
        name = parameter.partition("=")[0]
        if name not in ("*", "..."):
            destination_list.append(name.removeprefix("*"))
        if name.startswith("*"):
            destination_list = keyword_only_names
    return positional_names, keyword_only_names


def test_relative_links_and_anchors_exist():
    broken_links = []
    for markdown_path in MARKDOWN_PATHS:
        relative_links = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", markdown_path.read_text("utf-8"))
        for relative_path, anchor in relative_links:
            target_path = markdown_path.parent / relative_path if relative_path else markdown_path
            if not target_path.exists() or (anchor and anchor not in get_heading_anchors(target_path)):
                broken_links.append(f"{markdown_path.name}: {relative_path}#{anchor}")
    assert not broken_links


def test_architecture_page_quotes_current_source_code():
    source_code = textwrap.dedent(inspect.getsource(Recogniser.identify))
    assert source_code in (REPOSITORY_ROOT / "docs/architecture.md").read_text("utf-8")


def test_every_exported_function_has_documented_signature():
    function_names = {name for name in livefaces.__all__ if inspect.isfunction(getattr(livefaces, name))}
    assert function_names <= {name for name, _ in find_documented_signatures()}


@pytest.mark.parametrize(("qualified_name", "parameter_list"), list(find_documented_signatures()))
def test_documented_parameters_match_signature(qualified_name, parameter_list):
    signature = inspect.signature(resolve_documented_name(qualified_name), annotation_format=Format.STRING)
    parameters = [parameter for parameter in signature.parameters.values() if parameter.name != "self"]
    positional_names = [parameter.name for parameter in parameters if parameter.kind != parameter.KEYWORD_ONLY]
    keyword_only_names = {parameter.name for parameter in parameters if parameter.kind == parameter.KEYWORD_ONLY}
    required_names = {parameter.name for parameter in parameters if parameter.default is parameter.empty}
    documented_positional_names, documented_keyword_only_names = parse_parameter_list(parameter_list)
    # The documentation may omit optional parameters, but must not reorder positional ones.
    assert documented_positional_names == positional_names[: len(documented_positional_names)]
    assert set(documented_keyword_only_names) <= keyword_only_names
    assert required_names <= {*documented_positional_names, *documented_keyword_only_names}
