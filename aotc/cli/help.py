"""Help as plain text, since loading typer's rich renderer would double the time that it takes."""

import inspect
from collections import defaultdict
from typing import Any

from typer.core import TyperArgument, TyperCommand

_EXAMPLE = "Example: "


class PlainHelpCommand(TyperCommand):
    def format_help_text(self, ctx: Any, formatter: Any) -> None:
        """Examples are not wrapped, so that they can be pasted."""
        for paragraph in inspect.cleandoc(self.help or "").split("\n\n"):
            formatter.write_paragraph()
            with formatter.indentation():
                if paragraph.startswith(_EXAMPLE):
                    formatter.write(f"  {paragraph}\n")
                else:
                    formatter.write_text(paragraph)

    def format_options(self, ctx: Any, formatter: Any) -> None:
        groups = defaultdict(list)
        for parameter in self.get_params(ctx):
            if record := parameter.get_help_record(ctx):
                usual = "Arguments" if isinstance(parameter, TyperArgument) else "Options"
                groups[getattr(parameter, "rich_help_panel", None) or usual].append(record)
        for heading, records in groups.items():
            with formatter.section(heading):
                formatter.write_dl(records)
