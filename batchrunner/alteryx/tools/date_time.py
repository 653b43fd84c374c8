"""DateTime and Date Time Now."""

from batchrunner.alteryx.code import Code, P, named
from batchrunner.alteryx.formula import Formula
from batchrunner.alteryx.formula.syntax import quoted
from batchrunner.alteryx.formula.terms import column, stored
from batchrunner.alteryx.plan import Table
from batchrunner.alteryx.rules.date_formats import with_specifiers
from batchrunner.alteryx.rules.fields import TEXT, FieldType, distinct_names
from batchrunner.alteryx.tools.configuration import Configuration
from batchrunner.alteryx.tools.formulas import with_fields
from batchrunner.alteryx.tools.tool import Tool


def date_formula(settings: Configuration, call: str, written: str, language: str) -> Formula:
    """`call` lacks its last two arguments. The tool's tokens become % specifiers."""
    return settings.parsed(f"{call}, {quoted(with_specifiers(written))}, {quoted(language)})")


class DateTime(Tool):
    """Text to date and date to text, with the tool's tokens or % specifiers. It writes English, and also
    reads French, German, Italian, Portuguese and Spanish.
    """

    name, category = "DateTime", "Parse"
    options = "IsFrom InputFieldName Language Format OutputFieldName"
    row_by_row, order = True, "passes"

    def read(self, settings: Configuration) -> None:
        call = "DateTimeFormat([field]" if settings.flag("IsFrom") else "DateTimeParse([field]"
        self.formula = date_formula(
            settings, call, settings.required("Format"), settings.text("Language", "English")
        )

    def plan(self, table: Table) -> Table:
        name = table.field(self.settings.text("InputFieldName"))
        term = self.formula.term({"field": column(name, table.types[name])})
        to = FieldType({"date": "Date", "time": "Time", "datetime": "DateTime"}.get(term.kind, "V_WString"))
        (target,) = distinct_names([self.settings.text("OutputFieldName", "DateTime_Out")], table.types)
        return with_fields(table, {target: stored(term, to)}, {target: to})


class DateTimeNow(Tool):
    """One row with the date and time as text, in English."""

    name, category = "Date Time Now", "In and out"
    options = "OutputFormat Language"

    def read(self, settings: Configuration) -> None:
        self.take_any_anchors()
        self.inputs = ()
        written = settings.answer("OutputFormat") or "yyyy-MM-dd hh:mm:ss"
        language = settings.answer("Language") or "English"
        self.formula = date_formula(settings, "DateTimeFormat(DateTimeNow()", written, language)

    def plan(self) -> Code:
        return named(P.select, {"DateTimeNow": self.formula.value({}, TEXT)}).lazy()
