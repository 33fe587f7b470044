"""The output formats. In a module of their own, so that the command line imports no renderer."""

from enum import StrEnum


class OutputFormat(StrEnum):
    text = "text"
    markdown = "markdown"
    json = "json"
