"""What a dry run says: the order of the tools, and what makes a batch macro slow or fragile."""

from collections.abc import Iterator
from textwrap import fill, indent

from batchrunner.alteryx.graph import Graph
from batchrunner.alteryx.tools.download import Download
from batchrunner.alteryx.tools.macro import MacroTool
from batchrunner.alteryx.tools.output import OutputData


def describe_run(graph: Graph, name: str) -> str:
    lines = [f"{name} is valid. Its tools run in this order:", *order_of(graph, "  ")]
    if graph.unforeseen:
        lines.append(f"Fields are not checked from {graph.unforeseen[0]} on: they depend on the replies.")
    for tool in graph.walk():
        if isinstance(tool, Download) and (plan := graph.run.downloads.plans.get(tool.source().name)):
            lines += "", f"{tool.title}:", indent(plan, "  ")
    macros = [tool for tool in graph.walk() if isinstance(tool, MacroTool) and tool.batch is not None]
    if points := [point for macro in macros for point in advice_on(macro)]:
        lines += (
            "",
            "Advice:",
            *(fill(each, 100, initial_indent="  - ", subsequent_indent="    ") for each in points),
        )
    return "\n".join(lines)


def order_of(graph: Graph, margin: str) -> Iterator[str]:
    for tool in graph.sequence:
        line = margin + tool.title.removeprefix(graph.prefix)
        if isinstance(tool, MacroTool):
            line += f" {tool.node.plugin}"
            if tool.batch is not None:
                line += ", for each control row" if tool.hindrance else ", once over all control rows"
        if waits := graph.waits_for.get(tool.node.id):
            line += f", when these have finished: {', '.join(map(str, sorted(waits)))}"
        yield line
        if isinstance(tool, MacroTool):
            yield from order_of(tool.body, margin + "  ")


def advice_on(macro: MacroTool) -> Iterator[str]:
    if macro.hindrance:
        yield (
            f"{macro.title} runs once for each control row, because {macro.hindrance}. It is many times "
            "faster if it only fetches and parses: feed it through a Text Input, and do the rest after it."
        )
    for tool in macro.body.walk():
        if isinstance(tool, OutputData):
            yield (
                f"{tool.title} writes output inside the macro. A file for each iteration is slow, and "
                "resuming needs none: the checkpoint has every reply. Write one file after the macro, or use "
                "--macro with -o."
            )
        elif isinstance(tool, Download):
            source = tool.source()
            yield (
                f"{tool.title} sends one key a request. Here the requests overlap (--concurrency). If "
                "the API takes a list of keys, a job with --url and --batch-size needs far fewer."
            )
            if not source.handles_errors:
                yield (
                    f"{tool.title} has no error path: nothing reads DownloadHeaders. Here a failed request "
                    "is retried, and then its iteration goes to the error log. A rerun calls only those."
                )
            if source.method in ("POST", "PATCH"):
                yield (
                    f"{tool.title} sends a {source.method}, which is never repeated unasked. If it only "
                    "reads, add --idempotent, so that it is retried."
                )
